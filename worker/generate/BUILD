load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "sampler",
    srcs = ["sampler.cc"],
    hdrs = ["sampler.h"],
)

cc_library(
    name = "batch_generator",
    srcs = [
        "batch_generator.cc",
        "prompt.cc",
    ],
    hdrs = [
        "batch_generator.h",
        "prompt.h",
    ],
    deps = [
        ":sampler",
        "//common/base:proto_json",
        "//common/base:text",
        "//common/cli:generate_arguments",
        "//common/spec",
        "//worker/data/templates",
        "//worker/device:torch_threads",
        "//worker/dist:progress_counters",
        "//worker/model:decoder",
        "//worker/model:model_source",
    ],
)

cc_library(
    name = "generate",
    srcs = ["generate.cc"],
    hdrs = ["generate.h"],
    deps = [
        ":batch_generator",
        "//common/system:hardware",
        "//worker/data",
        "//worker/job:named_model",
        "//worker/model:weights",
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
