load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "objective",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//common/spec",
        "//proto:job",
        "//worker/device:memory",
        "//worker/dist:process_group",
        "//worker/dist:progress_counters",
        "//worker/job:step_batch",
        "//worker/model:decoder",
        "//worker/model:frozen_model",
        "@packages//:xxhash",
    ],
)

traind_test(
    name = "objective_test",
    srcs = ["objective_test.cc"],
    deps = [
        ":objective",
        "//worker/dist:test_ranks",
        "//worker/job:test_job",
        "//worker/model:weights",
    ],
)
