load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "scheduler",
    srcs = [
        "admission.cc",
        "attempt.cc",
        "calls.cc",
        "lifecycle.cc",
        "scheduler.cc",
    ],
    hdrs = [
        "admission.h",
        "attempt.h",
        "lifecycle.h",
        "queue.h",
        "scheduler.h",
    ],
    deps = [
        "//common/base:proto_json",
        "//common/base:sha256",
        "//common/base:status",
        "//common/base:text",
        "//common/job:job_state",
        "//common/job:manifest",
        "//common/job:output_folder",
        "//common/job:path_rules",
        "//common/spec",
        "//common/system:process",
        "//proto:job_service",
        "//server/files:state_folder",
        "//server/launch:launcher",
        "//server/store",
    ],
)

traind_test(
    name = "scheduler_test",
    srcs = [
        "queue_test.cc",
        "scheduler_test.cc",
        "test_rig.h",
    ],
    deps = [
        ":scheduler",
        "//common/testing:test_util",
    ],
)
