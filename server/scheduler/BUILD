load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "scheduler",
    srcs = [
        "admission.cc",
        "attempt.cc",
        "calls.cc",
        "disk_use.cc",
        "folder_io.cc",
        "heartbeats.cc",
        "lifecycle.cc",
        "policy.cc",
        "queue.cc",
        "resumption.cc",
        "scheduler.cc",
        "usage.cc",
        "wait_reasons.cc",
    ],
    hdrs = [
        "admission.h",
        "attempt.h",
        "awake_clock.h",
        "disk_use.h",
        "folder_io.h",
        "heartbeats.h",
        "job_log.h",
        "lifecycle.h",
        "policy.h",
        "queue.h",
        "resumption.h",
        "scheduler.h",
        "usage.h",
        "wait_reasons.h",
    ],
    implementation_deps = ["//common/fs:disk"],
    deps = [
        "//common/base:escape",
        "//common/base:proto_json",
        "//common/base:sha256",
        "//common/base:status",
        "//common/base:text",
        "//common/job:eval_loss",
        "//common/job:job_state",
        "//common/job:manifest",
        "//common/job:output_folder",
        "//common/job:path_rules",
        "//common/job:spec_changes",
        "//common/spec",
        "//common/spec:location",
        "//common/spec:size_limits",
        "//common/system:process",
        "//proto:job_service",
        "//server/files:state_folder",
        "//server/launch:launcher",
        "//server/store",
        "@packages//:absl",
    ],
)

traind_test(
    name = "scheduler_test",
    srcs = [
        "heartbeats_test.cc",
        "queue_test.cc",
        "scheduler_test.cc",
        "sharing_test.cc",
        "slow_disk_test.cc",
    ],
    deps = [":test_rig"],
)

cc_library(
    name = "test_rig",
    testonly = True,
    hdrs = ["test_rig.h"],
    deps = [
        ":scheduler",
        "//common/testing:test_util",
    ],
)

cc_library(
    name = "backend",
    hdrs = ["backend.h"],
    deps = [
        ":scheduler",
        "//server/access:public_view",
        "//server/files",
        "//server/store",
    ],
)
