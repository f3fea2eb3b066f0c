load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//:__pkg__",
    "//bench:__pkg__",
    "//tests:__pkg__",
])

cc_library(
    name = "client",
    srcs = [
        "client.cc",
        "connection.h",
        "transfer.cc",
    ],
    hdrs = ["client.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//common/base:sha256",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:folders",
        "//common/net:endpoint",
        "//common/net:rpc",
        "//proto:job",
        "//proto:job_service_grpc",
    ],
)

cc_library(
    name = "job_names",
    srcs = ["job_names.cc"],
    hdrs = ["job_names.h"],
    deps = [
        ":client",
        "//common/base:text",
    ],
)

cc_library(
    name = "local_coordinator",
    srcs = ["local_coordinator.cc"],
    hdrs = ["local_coordinator.h"],
    deps = [
        "//common/base:status",
        "//common/net:endpoint",
        "//common/system:process",
    ],
)

cc_library(
    name = "display",
    srcs = [
        "display.cc",
        "task_display.cc",
    ],
    hdrs = [
        "display.h",
        "task_display.h",
    ],
    deps = [
        "//common/base:escape",
        "//common/base:text",
        "//common/job:eval_loss",
        "//common/job:job_state",
        "//common/job:output_folder",
        "//proto:job_service",
    ],
)

cc_library(
    name = "commands",
    srcs = [
        "commands.cc",
        "compare_command.cc",
        "folder_job.cc",
        "folder_job.h",
        "input_check.cc",
        "input_check.h",
        "job_commands.cc",
        "job_models.cc",
        "job_reader.cc",
        "job_reader.h",
        "job_specs.cc",
        "kept_spec.cc",
        "kept_spec.h",
        "metrics_command.cc",
        "remote_files.cc",
        "remote_files.h",
        "resume_changes.cc",
        "spec_jobs.cc",
        "spec_jobs.h",
        "submission.cc",
        "sweep_command.cc",
        "sweep_monitor.cc",
        "sweep_monitor.h",
        "sweep_plan.cc",
        "sweep_plan.h",
    ],
    hdrs = [
        "commands.h",
        "job_specs.h",
        "resume_changes.h",
    ],
    deps = [
        ":client",
        ":display",
        ":job_names",
        ":local_coordinator",
        ":metrics_view",
        "//client/sweep",
        "//common/base:errors",
        "//common/base:escape",
        "//common/base:proto_json",
        "//common/base:sha256",
        "//common/base:status",
        "//common/cli:error_report",
        "//common/cli:model_arguments",
        "//common/http:json",
        "//common/job:ancestor",
        "//common/job:eval_loss",
        "//common/job:input_files",
        "//common/job:kept_inputs",
        "//common/job:manifest",
        "//common/job:path_rules",
        "//common/job:spec_changes",
        "//common/spec",
        "//common/spec:job_id",
        "//common/spec:location",
        "//common/system:hardware",
        "//common/system:interrupts",
    ],
)

cc_binary(
    name = "trainctl",
    srcs = [
        "completion.h",
        "main.cc",
    ],
    copts = ["-O0"],
    deps = [
        ":commands",
        "//client/doctor",
        "//client/import",
        "//common/cli:command_line",
        "//common/cli:standard_input",
        "//common/system:process",
    ],
)

traind_test(
    name = "display_test",
    srcs = ["display_test.cc"],
    deps = [":display"],
)

cc_library(
    name = "metrics_view",
    srcs = ["metrics_view.cc"],
    hdrs = ["metrics_view.h"],
    deps = [
        "//common/base:escape",
        "//common/base:status",
        "//common/base:text",
        "//common/job:step_values",
    ],
)
