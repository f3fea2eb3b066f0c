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
        "model_files.cc",
    ] + glob(["*_fetcher.cc"]),
    hdrs = [
        "fetcher.h",
        "fetchers.h",
        "http.h",
        "model_files.h",
    ],
    deps = [
        "//common/base:sha256",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:file",
        "//common/job:output_folder",
        "//common/spec:location",
        "@packages//:curl",
    ],
)

cc_library(
    name = "fake_fetcher",
    testonly = True,
    hdrs = ["fake_fetcher.h"],
    deps = [":model_files"],
)

traind_test(
    name = "model_files_test",
    srcs = [
        "fake_hub.h",
        "fetcher_test.cc",
        "model_files_test.cc",
    ],
    deps = [
        ":fake_fetcher",
        ":model_files",
        "//common/testing:test_util",
    ],
)
