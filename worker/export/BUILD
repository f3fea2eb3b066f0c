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
