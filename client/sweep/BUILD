load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

cc_library(
    name = "sweep",
    srcs = [
        "grid.cc",
        "halving.cc",
        "report.cc",
        "score.cc",
        "trial.cc",
    ],
    hdrs = [
        "grid.h",
        "halving.h",
        "report.h",
        "score.h",
        "trial.h",
    ],
    # It does little work, and JSON's templates are slow to optimise.
    copts = ["-O0"],
    visibility = ["//client:__pkg__"],
    deps = [
        "//common/base:escape",
        "//common/base:proto_json",
        "//common/base:status",
        "//common/base:text",
        "//common/job:job_score",
        "//common/job:job_state",
        "//common/job:step_values",
        "//common/spec",
        "//proto:job",
    ],
)

traind_test(
    name = "sweep_test",
    srcs = ["sweep_test.cc"],
    deps = [
        ":sweep",
        "//common/testing:test_util",
    ],
)
