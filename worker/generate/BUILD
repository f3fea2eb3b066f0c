load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "sampler",
    srcs = ["sampler.cc"],
    hdrs = ["sampler.h"],
)

cc_library(
    name = "sampling_options",
    srcs = ["sampling_options.cc"],
    hdrs = ["sampling_options.h"],
    deps = [
        ":sampler",
        "//common/cli:generate_arguments",
        "//common/spec",
        "//worker/model:model_source",
    ],
)

cc_library(
    name = "answer_printer",
    srcs = ["answer_printer.cc"],
    hdrs = ["answer_printer.h"],
    implementation_deps = ["//common/base:escape"],
    deps = [
        "//common/base:text",
        "//worker/hub:json_file",
        "//worker/tokenizer",
    ],
)

cc_library(
    name = "batch_generator",
    srcs = ["batch_generator.cc"],
    hdrs = ["batch_generator.h"],
    deps = [
        ":sampler",
        "//worker/device:torch_threads",
        "//worker/dist:progress_counters",
        "//worker/model:decoder",
    ],
)

cc_library(
    name = "local_model",
    srcs = ["local_model.cc"],
    hdrs = ["local_model.h"],
    deps = [
        "//common/cli:generate_arguments",
        "//common/system:hardware",
        "//worker/model:decoder",
        "//worker/model:weights",
    ],
)

cc_library(
    name = "generate",
    srcs = [
        "chat.cc",
        "generate.cc",
    ],
    hdrs = [
        "chat.h",
        "generate.h",
    ],
    deps = [
        ":answer_printer",
        ":batch_generator",
        ":local_model",
        ":sampling_options",
        "//worker/data",
        "//worker/job:named_model",
        "//worker/job:prompter",
    ],
)

cc_library(
    name = "replay_samples",
    srcs = [
        "replay_samples.cc",
        "sample_recipe.cc",
        "sample_recipe.h",
    ],
    hdrs = ["replay_samples.h"],
    deps = [
        ":batch_generator",
        "//worker/dist:process_group",
        "//worker/job",
        "//worker/model:frozen_model",
    ],
)

traind_test(
    name = "sampler_test",
    srcs = ["sampler_test.cc"],
    deps = [
        ":sampler",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "replay_samples_test",
    size = "medium",
    srcs = ["replay_samples_test.cc"],
    deps = [
        ":replay_samples",
        "//worker/dist:test_ranks",
        "//worker/job:test_job",
    ],
)

cc_library(
    name = "progress_lines",
    hdrs = ["progress_lines.h"],
    deps = ["//worker/hub:model_files"],
)
