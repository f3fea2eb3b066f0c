load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "objective",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = [
        "objective.h",
        "objectives.h",
    ],
    deps = [
        "//common/spec",
        "//proto:job",
        "//worker/device:memory",
        "//worker/job:step_batch",
        "//worker/model:decoder",
    ],
)

traind_test(
    name = "objective_test",
    srcs = ["objective_test.cc"],
    deps = [
        ":objective",
        "//worker/job:test_job",
        "//worker/model:weights",
    ],
)
