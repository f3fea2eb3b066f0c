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
        "http.cc",
        "hub_files.cc",
        "hub_files.h",
        "model_files.cc",
    ],
    hdrs = [
        "http.h",
        "model_files.h",
    ],
    deps = [
        "//common/base:sha256",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:file",
        "//common/job:output_folder",
        "@packages//:curl",
    ],
)

traind_test(
    name = "model_files_test",
    srcs = ["model_files_test.cc"],
    deps = [
        ":model_files",
        "//common/testing:test_util",
    ],
)
