load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "reporter",
    hdrs = ["reporter.h"],
    deps = [
        "//proto:job",
        "@packages//:absl",
    ],
)

cc_library(
    name = "stop_order",
    srcs = ["stop_order.cc"],
    hdrs = ["stop_order.h"],
)

cc_library(
    name = "coordinator_link",
    srcs = [
        "coordinator_link.cc",
        "log_limit.h",
    ],
    hdrs = ["coordinator_link.h"],
    implementation_deps = ["//common/base:escape"],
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
    name = "train_state",
    srcs = ["train_state.cc"],
    hdrs = ["train_state.h"],
    deps = [
        ":verdict",
        "//common/base:status",
        "//proto:checkpoint",
    ],
)

cc_library(
    name = "data_pipeline",
    srcs = ["data_pipeline.cc"],
    hdrs = ["data_pipeline.h"],
    deps = [
        "//worker/data:permutation",
        "//worker/job",
        "//worker/job:step_batch",
        "//worker/packing",
    ],
)

cc_library(
    name = "intervals",
    srcs = ["intervals.cc"],
    hdrs = ["intervals.h"],
    deps = ["//worker/job"],
)

cc_library(
    name = "control_flags",
    hdrs = ["control_flags.h"],
)

cc_library(
    name = "stepper",
    srcs = ["stepper.cc"],
    hdrs = ["stepper.h"],
    deps = [
        ":control_flags",
        "//worker/device",
        "//worker/device:memory",
        "//worker/dist:process_group",
        "//worker/dist:progress_counters",
        "//worker/objective",
        "//worker/optim:optimizer",
    ],
)

cc_library(
    name = "evaluator",
    srcs = ["evaluator.cc"],
    hdrs = ["evaluator.h"],
    deps = [
        ":monitor",
        ":stop_order",
        "//worker/data",
        "//worker/dist:process_group",
        "//worker/dist:progress_counters",
        "//worker/model:token_batch",
        "//worker/objective",
    ],
)

cc_library(
    name = "checkpointer",
    srcs = ["checkpointer.cc"],
    hdrs = ["checkpointer.h"],
    deps = [
        ":control_flags",
        "//common/spec",
    ],
)

cc_library(
    name = "metrics_writer",
    srcs = [
        "metrics_file.cc",
        "metrics_writer.cc",
        "tensorboard_file.cc",
    ],
    hdrs = [
        "metrics_sink.h",
        "metrics_writer.h",
    ],
    implementation_deps = ["//common/fs:disk"],
    deps = [
        ":monitor",
        ":reporter",
        "//common/base:proto_json",
        "//common/fs:file",
        "//common/job:output_folder",
        "//common/job:step_values",
        "//proto:tensorboard",
    ],
)

cc_library(
    name = "exporter",
    srcs = ["exporter.cc"],
    hdrs = ["exporter.h"],
    implementation_deps = [
        "//common/fs:folders",
        "//common/job:result_files",
    ],
    deps = [
        "//common/job:manifest",
        "//common/job:output_folder",
        "//common/spec",
        "//worker/model:weights",
    ],
)

cc_library(
    name = "trainer",
    srcs = [
        "attempt.cc",
        "references.cc",
        "references.h",
        "restore.cc",
        "restore.h",
        "sizing.cc",
        "sizing.h",
        "task_evaluation.cc",
        "task_evaluation.h",
        "trainer.cc",
        "trainer.h",
        "trainer_evaluation.cc",
    ],
    hdrs = [
        "attempt.h",
        "rank_context.h",
    ],
    deps = [
        ":checkpointer",
        ":data_pipeline",
        ":evaluator",
        ":exporter",
        ":intervals",
        ":metrics_writer",
        ":reporter",
        ":stepper",
        ":stop_order",
        ":train_state",
        ":verdict",
        "//common/job:spec_changes",
        "//common/spec",
        "//proto:worker_service",
        "//worker/checkpoint",
        "//worker/evaluate:statistics",
        "//worker/evaluate:task_scorer",
        "//worker/generate:answer_printer",
        "//worker/model:weights",
        "//worker/optim:schedule",
        "//worker/plan",
        "//worker/s3:inputs",
    ],
)

cc_library(
    name = "rank",
    srcs = [
        "rank.cc",
        "remote_storage.cc",
        "remote_storage.h",
    ],
    hdrs = ["rank.h"],
    implementation_deps = [
        "//common/base:escape",
        "//common/fs:disk",
    ],
    deps = [
        ":coordinator_link",
        ":stop_order",
        ":trainer",
        "//common/base:text",
        "//common/job:path_rules",
        "//common/net:endpoint",
        "//common/spec:lora_spec",
        "//worker/generate:replay_samples",
        "//worker/s3:inputs",
        "//worker/upload",
    ],
)

traind_test(
    name = "components_test",
    srcs = [
        "checkpointer_test.cc",
        "metrics_writer_test.cc",
        "train_state_test.cc",
    ],
    deps = [
        ":checkpointer",
        ":metrics_writer",
        ":train_state",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "trainer_test",
    size = "medium",
    srcs = [
        "attempt_test.cc",
        "data_pipeline_test.cc",
        "evaluator_test.cc",
        "exporter_test.cc",
        "stepper_test.cc",
    ],
    data = ["//examples"],
    deps = [
        ":trainer",
        "//worker/dist:test_ranks",
        "//worker/job:test_job",
    ],
)

cc_library(
    name = "monitor",
    srcs = [
        "monitor.cc",
        "replay_share.cc",
    ],
    hdrs = [
        "monitor.h",
        "replay_share.h",
    ],
    deps = [
        "//common/base:text",
        "//common/spec",
        "//proto:checkpoint",
    ],
)

traind_test(
    name = "monitor_test",
    srcs = [
        "monitor_test.cc",
        "replay_share_test.cc",
    ],
    deps = [":monitor"],
)

cc_library(
    name = "verdict",
    srcs = ["verdict.cc"],
    hdrs = ["verdict.h"],
    implementation_deps = ["//common/spec:rate_range"],
    deps = ["//proto:job"],
)

traind_test(
    name = "verdict_test",
    srcs = ["verdict_test.cc"],
    deps = [":verdict"],
)
