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
        "//common:job_state",
        "//common:manifest",
        "//common:output_folder",
        "//common:path_rules",
        "//common:process",
        "//common:proto_json",
        "//common:sha256",
        "//common:status",
        "//common:text",
        "//common/spec",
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
        "//common:test_util",
    ],
)
