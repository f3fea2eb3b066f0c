load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "command_line",
    hdrs = [
        "command_line.h",
        "export_flags.h",
        "inference_flags.h",
        "model_flags.h",
        "push_flags.h",
    ],
    deps = [
        ":error_report",
        ":evaluate_arguments",
        ":export_arguments",
        ":generate_arguments",
        ":push_arguments",
        "//common/base:errors",
        "//common/base:escape",
        "//common/base:status",
        "//common/base:text",
        "//common/base:version",
        "//common/fs:disk",
    ],
)

cc_library(
    name = "error_report",
    srcs = ["error_report.cc"],
    hdrs = ["error_report.h"],
    implementation_deps = [
        "//common/base:errors",
        "//common/http:json",
    ],
    deps = ["//common/base:status"],
)

cc_library(
    name = "standard_input",
    srcs = ["standard_input.cc"],
    hdrs = ["standard_input.h"],
    implementation_deps = [
        "//common/base:text",
        "//common/fs:file",
    ],
    deps = ["//common/base:status"],
)

cc_library(
    name = "model_arguments",
    hdrs = ["model_arguments.h"],
)

[cc_library(
    name = command + "_arguments",
    hdrs = [command + "_arguments.h"],
    deps = [":model_arguments"],
) for command in [
    "export",
    "generate",
    "push",
]]

cc_library(
    name = "evaluate_arguments",
    hdrs = ["evaluate_arguments.h"],
    deps = [":generate_arguments"],
)
