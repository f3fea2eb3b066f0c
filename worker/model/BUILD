load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//tests:__pkg__", "//worker:__subpackages__"])

cc_library(
    name = "architecture",
    hdrs = ["architecture.h"],
)

cc_library(
    name = "model_source",
    deps = [":architecture", "//common:proto_json", "//common:status", "//common:text", "//proto:spec", "//worker/hub:json_file", "//worker/hub:model_files", "//worker/tokenizer"],
    srcs = ["config_reader.cc", "families/gpt2.cc", "families/llama.cc", "model_source.cc"],
    hdrs = ["config_reader.h", "families/families.h", "model_source.h"],
)

cc_library(
    name = "safetensors",
    deps = ["//common:file", "//common:status", "//worker/hub:json_file", "//worker/hub:model_files"],
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
)

cc_library(
    name = "token_batch",
    deps = ["//worker/data:example", "//worker/data:permutation"],
    hdrs = ["token_batch.h"],
)

cc_library(
    name = "parameters",
    deps = ["//kernels:interface", "@libtorch"],
    srcs = ["parameters.cc"],
    hdrs = ["parameters.h"],
)

cc_library(
    name = "weights",
    deps = [":architecture", ":parameters", ":safetensors", "//common:file", "//common:status", "//worker/data:permutation", "@libtorch"],
    srcs = ["weights.cc"],
    hdrs = ["weights.h"],
)

cc_library(
    name = "decoder",
    deps = [":architecture", ":parameters", ":token_batch", "//worker/device", "@libtorch"],
    srcs = ["attention.cc", "block.cc", "decoder.cc", "layers.cc"],
    hdrs = ["attention.h", "block.h", "decoder.h", "layers.h"],
)

traind_test(
    name = "model_files_test",
    srcs = ["model_source_test.cc", "safetensors_test.cc"],
    deps = [":model_source", ":safetensors", "//common:test_util", "//common/spec"],
)

traind_test(
    name = "decoder_test",
    srcs = ["decoder_test.cc"],
    deps = [":decoder", ":model_source", ":weights", "//common:test_util", "//worker/hub:json_file"],
    data = glob(["testdata/**"]),
)
