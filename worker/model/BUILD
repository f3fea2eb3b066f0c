load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "architecture",
    srcs = [
        "config/architecture.cc",
        "config/layer_spec.cc",
    ],
    hdrs = [
        "config/architecture.h",
        "config/layer_spec.h",
    ],
    deps = [
        "//kernels:activation",
        "//kernels:interface",
    ],
)

cc_library(
    name = "model_source",
    srcs = [
        "adapter.cc",
        "bitsandbytes.cc",
        "config/config_reader.cc",
        "model_source.cc",
        "saved_modules.cc",
        "saved_modules.h",
        "stored_names.cc",
        "vocabulary.cc",
    ] + glob(["families/*.cc"]),
    hdrs = [
        "adapter.h",
        "bitsandbytes.h",
        "config/config_reader.h",
        "families/families.h",
        "families/parts.h",
        "families/rotary.h",
        "model_source.h",
        "stored_names.h",
        "vocabulary.h",
    ],
    deps = [
        ":architecture",
        ":safetensors",
        "//common/base:proto_json",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:git_lfs",
        "//common/job:kept_inputs",
        "//common/job:kept_models",
        "//common/job:output_folder",
        "//common/job:path_rules",
        "//common/spec",
        "//proto:spec",
        "//proto:worker_service",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
        "//worker/tokenizer",
    ],
)

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    deps = [
        "//common/base:status",
        "//common/fs:file",
        "//common/fs:git_lfs",
        "//worker/dist:progress_counters",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
    ],
)

cc_library(
    name = "token_batch",
    hdrs = ["token_batch.h"],
    deps = [
        "//worker/data:example",
        "//worker/data:permutation",
    ],
)

cc_library(
    name = "flops",
    hdrs = ["flops.h"],
    deps = [
        ":architecture",
        "//worker/data:example",
    ],
)

cc_library(
    name = "parameters",
    srcs = [
        "four_bit.cc",
        "parameters.cc",
    ],
    hdrs = [
        "four_bit.h",
        "parameters.h",
    ],
    deps = [
        "//common/spec:choices",
        "//kernels:interface",
        "//worker/device:memory",
        "//worker/device:torch_threads",
        "@libtorch",
    ],
)

cc_library(
    name = "weights",
    srcs = [
        "export.cc",
        "source_weights.cc",
        "weights.cc",
    ],
    hdrs = [
        "export.h",
        "source_weights.h",
        "weights.h",
    ],
    deps = [
        ":architecture",
        ":decoder",
        ":model_source",
        ":parameters",
        ":safetensors",
        "//common/base:status",
        "//common/fs:file",
        "//common/fs:folders",
        "//worker/data:permutation",
        "//worker/dist:progress_counters",
        "//worker/hub:json_file",
        "@libtorch",
    ],
)

cc_library(
    name = "frozen_model",
    srcs = ["frozen_model.cc"],
    hdrs = ["frozen_model.h"],
    deps = [
        ":decoder",
        ":model_source",
        ":weights",
        "//common/job:output_folder",
    ],
)

cc_library(
    name = "weight_store",
    srcs = [
        "gather_plan.cc",
        "replicated_weight_store.cc",
        "sharded_weight_store.cc",
        "weight_store.cc",
    ],
    hdrs = [
        "gather_plan.h",
        "weight_store.h",
    ],
    deps = [
        ":parameters",
        "//worker/device",
        "//worker/dist:process_group",
    ],
)

cc_library(
    name = "decoder",
    srcs = [
        "acquired_weights.h",
        "decoder.cc",
        "decoder_head.cc",
        "decoder_layer.cc",
        "expert_linear.cc",
        "gated_delta_net.cc",
        "layers.cc",
        "load_balancing.cc",
        "lora_layers.cc",
        "mlp.cc",
        "moe.cc",
        "rope_tables.cc",
        "self_attention.cc",
        "shared_prefixes.cc",
        "trainable_tokens.cc",
        "workspace.cc",
    ],
    hdrs = [
        "decoder.h",
        "decoder_layer.h",
        "expert_linear.h",
        "generation_cache.h",
        "layers.h",
        "load_balancing.h",
        "lora_layers.h",
        "pass.h",
        "rope_tables.h",
        "shared_prefixes.h",
        "sublayer.h",
        "trainable_tokens.h",
        "workspace.h",
    ],
    deps = [
        ":architecture",
        ":parameters",
        ":token_batch",
        ":weight_store",
        "//kernels:interface",
        "//worker/data:permutation",
        "//worker/device",
        "//worker/device:memory",
        "@libtorch",
    ],
)

filegroup(
    name = "testdata",
    srcs = glob(["testdata/**"]),
)

cc_library(
    name = "test_util",
    hdrs = ["test_util.h"],
    deps = [":decoder"],
)

traind_test(
    name = "weight_store_test",
    srcs = ["weight_store_test.cc"],
    deps = [
        ":weight_store",
        "//worker/dist:test_ranks",
    ],
)

traind_test(
    name = "model_files_test",
    srcs = [
        "model_source_test.cc",
        "safetensors_test.cc",
        "vocabulary_test.cc",
    ],
    deps = [
        ":model_source",
        ":safetensors",
        "//common/spec",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "passes_test",
    size = "medium",
    srcs = ["passes_test.cc"],
    deps = [
        ":decoder",
        ":model_source",
        ":test_util",
        ":weights",
        "//common/spec",
        "//common/testing:test_util",
        "//kernels:reference",
        "//kernels/cpu:bf16_instructions",
    ],
)

traind_test(
    name = "decoder_test",
    srcs = [
        "decoder_test.cc",
        "four_bit_test.cc",
        "sharded_passes_test.cc",
    ],
    data = [":testdata"],
    deps = [
        ":decoder",
        ":model_source",
        ":test_util",
        ":weights",
        "//common/spec",
        "//common/testing:test_util",
        "//worker/dist:test_ranks",
        "//worker/hub:json_file",
    ],
)
