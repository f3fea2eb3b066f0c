load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "job_inputs",
    srcs = [
        "job_inputs.cc",
        "notices.cc",
    ],
    hdrs = [
        "job_inputs.h",
        "notices.h",
    ],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "//common/job:manifest",
        "//common/job:output_folder",
        "//common/spec",
        "//kernels/cpu:bf16_instructions",
        "//proto:spec",
        "//worker/data",
        "//worker/dist:progress_counters",
        "//worker/model:flops",
        "//worker/model:model_source",
        "//worker/packing",
    ],
)

cc_library(
    name = "batch_loader",
    srcs = ["batch_loader.cc"],
    hdrs = ["batch_loader.h"],
    deps = [
        ":job_inputs",
        "//worker/data:permutation",
        "//worker/model:token_batch",
        "//worker/packing",
    ],
)

cc_library(
    name = "reporter",
    hdrs = ["reporter.h"],
    deps = ["//proto:job"],
)

cc_library(
    name = "stop_order",
    srcs = ["stop_order.cc"],
    hdrs = ["stop_order.h"],
)

cc_library(
    name = "metrics_file",
    srcs = ["metrics_file.cc"],
    hdrs = ["metrics_file.h"],
    deps = [
        "//common/base:proto_json",
        "//common/fs:file",
        "//proto:job",
    ],
)

cc_library(
    name = "coordinator_link",
    srcs = [
        "coordinator_link.cc",
        "log_limit.h",
    ],
    hdrs = ["coordinator_link.h"],
    deps = [
        ":reporter",
        ":stop_order",
        "//common/base:status",
        "//common/base:text",
        "//common/net:endpoint",
        "//common/net:rpc",
        "//common/spec",
        "//proto:worker_service_grpc",
        "//worker/dist:progress_counters",
    ],
)

cc_library(
    name = "trainer",
    srcs = [
        "evaluate.cc",
        "evaluate.h",
        "finish.cc",
        "phase_clock.h",
        "run.h",
        "sizing.cc",
        "start.cc",
        "stepper.cc",
        "stepper.h",
        "steps.cc",
        "trainer.cc",
    ],
    hdrs = ["trainer.h"],
    deps = [
        ":batch_loader",
        ":job_inputs",
        ":metrics_file",
        ":monitor",
        ":reporter",
        ":stop_order",
        ":tensorboard_file",
        "//common/base:proto_json",
        "//common/spec",
        "//proto:worker_service",
        "//worker/checkpoint",
        "//worker/device",
        "//worker/device:memory",
        "//worker/dist:process_group",
        "//worker/dist:progress_counters",
        "//worker/model:decoder",
        "//worker/model:weights",
        "//worker/optim:optimizer",
        "//worker/optim:schedule",
        "//worker/plan",
    ],
)

cc_library(
    name = "rank",
    srcs = ["rank.cc"],
    hdrs = ["rank.h"],
    deps = [
        ":coordinator_link",
        ":stop_order",
        ":trainer",
        "//common/base:text",
        "//common/job:path_rules",
        "//common/net:endpoint",
    ],
)

traind_test(
    name = "batch_loader_test",
    srcs = ["batch_loader_test.cc"],
    data = ["//examples"],
    deps = [
        ":batch_loader",
        "//common/spec",
        "//common/testing:test_util",
    ],
)

cc_library(
    name = "monitor",
    srcs = ["monitor.cc"],
    hdrs = ["monitor.h"],
    deps = [
        "//common/spec",
        "//proto:checkpoint",
    ],
)

traind_test(
    name = "monitor_test",
    srcs = ["monitor_test.cc"],
    deps = [":monitor"],
)

cc_library(
    name = "tensorboard_file",
    srcs = ["tensorboard_file.cc"],
    hdrs = ["tensorboard_file.h"],
    deps = [
        "//common/job:output_folder",
        "//common/job:step_values",
        "//proto:tensorboard",
    ],
)
