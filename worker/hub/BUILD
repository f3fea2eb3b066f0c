load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//tests:__pkg__", "//worker:__subpackages__"])

cc_library(
    name = "json_file",
    deps = ["//common:file", "//common:status"],
    hdrs = ["json_file.h"],
)

cc_library(
    name = "model_files",
    deps = ["//common:file", "//common:output_folder", "//common:status", "@packages//:curl"],
    srcs = ["http.cc", "model_files.cc"],
    hdrs = ["http.h", "model_files.h"],
)

traind_test(
    name = "model_files_test",
    srcs = ["model_files_test.cc"],
    deps = [":model_files", "//common:test_util"],
)
