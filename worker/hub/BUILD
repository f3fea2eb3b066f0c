load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "json_file",
    hdrs = ["json_file.h"],
    deps = [
        "//common/base:status",
        "//common/fs:file",
    ],
)

cc_library(
    name = "model_files",
    srcs = [
        "fetchers.cc",
        "http.cc",
        "hub_repo.cc",
        "hub_repo.h",
        "hub_settings.cc",
        "hub_tree.cc",
        "hub_tree.h",
        "model_files.cc",
    ] + glob(["*_fetcher.cc"]),
    hdrs = [
        "fetcher.h",
        "fetchers.h",
        "http.h",
        "hub_settings.h",
        "model_files.h",
    ],
    deps = [
        ":json_file",
        "//common/base:sha256",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:data_files",
        "//common/fs:file",
        "//common/fs:folders",
        "//common/fs:shared_cache",
        "//common/http:client",
        "//common/job:output_folder",
        "//common/spec:dataset_url",
        "//common/spec:location",
        "//worker/s3:inputs",
        "@packages//:curl",
    ],
)

cc_library(
    name = "fake_fetcher",
    testonly = True,
    hdrs = ["fake_fetcher.h"],
    deps = [":model_files"],
)

cc_library(
    name = "fake_hub",
    testonly = True,
    hdrs = [
        "fake_data_hub.h",
        "fake_hub.h",
    ],
    deps = [
        ":json_file",
        ":model_files",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "model_files_test",
    srcs = [
        "fetcher_test.cc",
        "model_files_test.cc",
    ],
    deps = [
        ":fake_fetcher",
        ":fake_hub",
        ":model_files",
        "//common/testing:test_util",
        "//worker/s3:fake_bucket",
    ],
)
