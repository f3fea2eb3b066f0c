load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "command_line",
    hdrs = ["command_line.h"],
    deps = [
        ":generate_arguments",
        "//common/base:status",
        "//common/base:text",
        "//common/base:version",
    ],
)

cc_library(
    name = "generate_arguments",
    hdrs = ["generate_arguments.h"],
)
