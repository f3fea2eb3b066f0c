load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "plan",
    srcs = [
        "gpus.cc",
        "memory_plan.cc",
        "remedies.cc",
        "report.cc",
        "time_estimate.cc",
        "workload.cc",
    ],
    hdrs = [
        "gpus.h",
        "memory_plan.h",
        "report.h",
        "time_estimate.h",
        "workload.h",
    ],
    implementation_deps = ["//common/base:escape"],
    deps = [
        "//common/base:text",
        "//common/spec",
        "//common/system:hardware",
        "//kernels/cpu:bf16_instructions",
        "//worker/evaluate:task_scorer",
        "//worker/job",
        "//worker/model:decoder",
        "//worker/model:frozen_model",
        "//worker/optim:optimizer",
    ],
)
