load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "statistics",
    srcs = ["statistics.cc"],
    hdrs = ["statistics.h"],
)

cc_library(
    name = "prefix_batch",
    srcs = ["prefix_batch.cc"],
    hdrs = ["prefix_batch.h"],
    deps = ["//worker/model:token_batch"],
)

cc_library(
    name = "task_scorer",
    srcs = ["task_scorer.cc"],
    hdrs = ["task_scorer.h"],
    deps = [
        ":prefix_batch",
        "//worker/dist:progress_counters",
        "//worker/generate:answer_printer",
        "//worker/generate:batch_generator",
        "//worker/generate:sampling_options",
        "//worker/job:task",
    ],
)

cc_library(
    name = "evaluate",
    srcs = [
        "evaluate_command.cc",
        "report.cc",
        "report.h",
        "scored_model.cc",
        "scored_model.h",
    ],
    hdrs = ["evaluate_command.h"],
    deps = [
        ":statistics",
        ":task_scorer",
        "//common/cli:evaluate_arguments",
        "//common/spec",
        "//worker/data",
        "//worker/generate:local_model",
        "//worker/generate:progress_lines",
        "//worker/job:named_model",
    ],
)

traind_test(
    name = "evaluate_test",
    srcs = [
        "prefix_batch_test.cc",
        "statistics_test.cc",
    ],
    deps = [
        ":prefix_batch",
        ":statistics",
    ],
)
