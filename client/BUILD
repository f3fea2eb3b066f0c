load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//:__pkg__", "//tests:__pkg__"])

cc_library(
    name = "client",
    deps = ["//common:endpoint", "//common:job_state", "//common:rpc", "//common:status", "//proto:job", "//proto:job_service_grpc"],
    visibility = ["//visibility:public"],
    srcs = ["client.cc"],
    hdrs = ["client.h"],
)

cc_library(
    name = "local_coordinator",
    deps = ["//common:endpoint", "//common:process", "//common:status"],
    srcs = ["local_coordinator.cc"],
    hdrs = ["local_coordinator.h"],
)

cc_library(
    name = "display",
    deps = ["//common:output_folder", "//common:text", "//proto:job"],
    srcs = ["display.cc"],
    hdrs = ["display.h"],
)

cc_library(
    name = "commands",
    deps = [":client", ":display", ":local_coordinator", "//common:hardware", "//common:proto_json", "//common:status", "//common/spec"],
    srcs = ["commands.cc"],
    hdrs = ["commands.h"],
)

cc_binary(
    name = "trainctl",
    srcs = ["main.cc"],
    deps = [":commands", "//common:command_line", "//common:process"],
    copts = ["-O0"],
)

traind_test(
    name = "display_test",
    srcs = ["display_test.cc"],
    deps = [":display"],
)
