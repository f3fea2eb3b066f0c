load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "job",
    srcs = [
        "batch_sampler.cc",
        "defaults_report.cc",
        "epochs.cc",
        "generated_replay.cc",
        "input_keeper.cc",
        "job.cc",
        "lineage.cc",
        "lora_notice.cc",
        "lora_notice.h",
        "notices.cc",
        "overlaps.cc",
        "replay_epochs.cc",
        "replay_epochs.h",
        "step_notices.cc",
        "teacher.cc",
        "teacher.h",
        "trained_questions.cc",
        "trained_questions.h",
        "trained_tokens.cc",
        "trained_tokens.h",
    ],
    hdrs = [
        "batch_sampler.h",
        "defaults_report.h",
        "epochs.h",
        "generated_replay.h",
        "input_keeper.h",
        "job.h",
        "lineage.h",
        "notices.h",
        "overlaps.h",
        "step_notices.h",
    ],
    implementation_deps = [
        "//common/base:proto_json",
        "//common/fs:disk",
        "//common/job:input_files",
        "//common/job:kept_inputs",
        "//common/job:kept_models",
        "//common/spec:rate_range",
        "//common/spec:size_limits",
    ],
    deps = [
        ":task",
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
        "//worker/s3:inputs",
    ],
)

cc_library(
    name = "step_batch",
    hdrs = ["step_batch.h"],
    deps = ["//worker/data:example"],
)

cc_library(
    name = "test_job",
    testonly = True,
    hdrs = ["test_job.h"],
    deps = [
        ":job",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "job_test",
    srcs = [
        "job_test.cc",
        "steps_test.cc",
        "trained_tokens_test.cc",
    ],
    deps = [":test_job"],
)

cc_library(
    name = "named_model",
    srcs = ["named_model.cc"],
    hdrs = ["named_model.h"],
    implementation_deps = ["//common/spec:job_id"],
    deps = [
        "//common/cli:model_arguments",
        "//common/job:ancestor",
        "//common/spec:location",
        "//worker/model:model_source",
    ],
)

cc_library(
    name = "prompter",
    srcs = [
        "prompter.cc",
        "remembered_prompt.cc",
    ],
    hdrs = [
        "prompter.h",
        "remembered_prompt.h",
    ],
    deps = [
        "//common/base:proto_json",
        "//common/base:text",
        "//common/cli:generate_arguments",
        "//common/spec",
        "//worker/data",
        "//worker/data/formats",
        "//worker/data/templates",
        "//worker/model:model_source",
        "//worker/s3:inputs",
    ],
)

cc_library(
    name = "task",
    srcs = [
        "answer_matcher.cc",
        "task.cc",
    ],
    hdrs = [
        "answer_matcher.h",
        "task.h",
    ],
    deps = [
        ":prompter",
        "//worker/data",
        "@packages//:pcre2",
        "@packages//:utf8proc",
    ],
)
