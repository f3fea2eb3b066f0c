load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "export",
    srcs = ["export_command.cc"],
    hdrs = ["export_command.h"],
    deps = [
        "//common/cli:export_arguments",
        "//worker/job:named_model",
    ],
)

cc_library(
    name = "model_card",
    srcs = ["model_card.cc"],
    hdrs = ["model_card.h"],
    deps = [
        "//common/base:text",
        "//common/base:version",
        "//common/spec",
        "//common/spec:dataset_url",
        "//common/spec:location",
        "//proto:checkpoint",
        "@packages//:yaml_cpp",
    ],
)
