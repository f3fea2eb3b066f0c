load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "push",
    srcs = ["push_command.cc"],
    hdrs = ["push_command.h"],
    deps = [
        "//common/cli:push_arguments",
        "//worker/job:named_model",
    ],
)
