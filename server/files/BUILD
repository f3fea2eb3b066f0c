load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "state_folder",
    hdrs = ["state_folder.h"],
    deps = [
        "//common:file",
        "//proto:worker_service",
    ],
)

cc_library(
    name = "files",
    srcs = [
        "results.cc",
        "uploads.cc",
    ],
    hdrs = [
        "results.h",
        "uploads.h",
    ],
    deps = [
        ":state_folder",
        "//common:endpoint",
        "//common:folders",
        "//common:job_state",
        "//common:output_folder",
        "//common:sha256",
        "//common:text",
        "//proto:job_service",
    ],
)

traind_test(
    name = "files_test",
    srcs = ["files_test.cc"],
    deps = [
        ":files",
        "//common:test_util",
    ],
)
