load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//:__pkg__",
    "//tests:__pkg__",
])

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//common:endpoint",
        "//common:job_state",
        "//common:rpc",
        "//common:status",
        "//common:text",
        "//proto:job",
        "//proto:job_service_grpc",
    ],
)

cc_library(
    name = "local_coordinator",
    srcs = ["local_coordinator.cc"],
    hdrs = ["local_coordinator.h"],
    deps = [
        "//common:endpoint",
        "//common:process",
        "//common:status",
    ],
)

cc_library(
    name = "display",
    srcs = ["display.cc"],
    hdrs = ["display.h"],
    deps = [
        "//common:output_folder",
        "//common:text",
        "//proto:job",
    ],
)

cc_library(
    name = "commands",
    srcs = [
        "commands.cc",
        "interrupts.cc",
        "interrupts.h",
    ],
    hdrs = ["commands.h"],
    deps = [
        ":client",
        ":display",
        ":local_coordinator",
        "//common:hardware",
        "//common:proto_json",
        "//common:status",
        "//common/spec",
    ],
)

cc_binary(
    name = "trainctl",
    srcs = ["main.cc"],
    copts = ["-O0"],
    deps = [
        ":commands",
        "//common:command_line",
        "//common:process",
    ],
)

traind_test(
    name = "display_test",
    srcs = ["display_test.cc"],
    deps = [":display"],
)
