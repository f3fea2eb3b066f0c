load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "scheduler",
    srcs = [
        "outcome.cc",
        "scheduler.cc",
    ],
    hdrs = [
        "outcome.h",
        "scheduler.h",
    ],
    deps = [
        "//common:job_state",
        "//common:output_folder",
        "//common:process",
        "//common:proto_json",
        "//common:status",
        "//common:text",
        "//common/spec",
        "//proto:job_service",
        "//proto:worker_service",
        "//server/launch:launcher",
        "//server/store:job_store",
    ],
)

traind_test(
    name = "scheduler_test",
    srcs = ["scheduler_test.cc"],
    deps = [
        ":scheduler",
        "//common:test_util",
    ],
)
