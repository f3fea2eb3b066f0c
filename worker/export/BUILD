load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "export",
    srcs = [
        "destination.cc",
        "destination.h",
        "export_command.cc",
    ],
    hdrs = ["export_command.h"],
    implementation_deps = ["//common/base:escape"],
    deps = [
        ":gguf_layout",
        ":model_card",
        ":writers",
        "//common/cli:export_arguments",
        "//common/fs:folders",
        "//common/job:manifest",
        "//common/system:hardware",
        "//common/system:interrupts",
        "//worker/device:torch_threads",
        "//worker/job:named_model",
        "//worker/job:prompter",
    ],
)

# This part needs no LibTorch.
cc_library(
    name = "gguf_layout",
    srcs = [
        "chat_setup.cc",
        "gguf_family.cc",
        "gguf_format.cc",
        "gguf_layout.cc",
        "gguf_rope.cc",
        "gguf_splitting.cc",
        "gguf_splitting.h",
        "gguf_tensors.cc",
        "gguf_vocabulary.cc",
    ],
    hdrs = [
        "chat_setup.h",
        "gguf_family.h",
        "gguf_format.h",
        "gguf_layout.h",
        "gguf_vocabulary.h",
    ],
    deps = [
        "//common/base:text",
        "//worker/data/templates",
        "//worker/hub:json_file",
        "//worker/model:model_source",
    ],
)

cc_library(
    name = "writers",
    srcs = [
        "folder_writer.cc",
        "gguf_writer.cc",
        "merged_weights.cc",
        "merged_weights.h",
    ],
    hdrs = [
        "folder_writer.h",
        "gguf_writer.h",
    ],
    deps = [
        ":gguf_layout",
        "//worker/device:torch_threads",
        "//worker/model:weights",
    ],
)

cc_library(
    name = "model_card",
    srcs = ["model_card.cc"],
    hdrs = ["model_card.h"],
    deps = [
        "//common/base:sha256",
        "//common/base:text",
        "//common/base:version",
        "//common/spec",
        "//common/spec:dataset_url",
        "//common/spec:location",
        "//proto:checkpoint",
        "@packages//:yaml_cpp",
    ],
)
