load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "state_folder",
    hdrs = ["state_folder.h"],
    deps = [
        "//common/fs:file",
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
    implementation_deps = [
        "//common/fs:disk",
        "//common/job:kept_inputs",
        "//common/job:result_files",
    ],
    deps = [
        ":state_folder",
        "//common/base:sha256",
        "//common/base:text",
        "//common/fs:folders",
        "//common/job:ancestor",
        "//common/job:job_state",
        "//common/job:output_folder",
        "//common/net:endpoint",
        "//proto:job_service",
    ],
)

traind_test(
    name = "files_test",
    srcs = ["files_test.cc"],
    deps = [
        ":files",
        "//common/testing:test_util",
    ],
)
