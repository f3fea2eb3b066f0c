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
        "//common:file",
        "//common:status",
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
        "//common:file",
        "//common:output_folder",
        "//common:sha256",
        "//common:status",
        "//common:text",
        "@packages//:curl",
    ],
)

traind_test(
    name = "model_files_test",
    srcs = ["model_files_test.cc"],
    deps = [
        ":model_files",
        "//common:test_util",
    ],
)
