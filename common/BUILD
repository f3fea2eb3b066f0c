load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "status",
    deps = ["@packages//:absl"],
    hdrs = ["status.h"],
)

cc_library(
    name = "file",
    deps = [":status"],
    srcs = ["file.cc"],
    hdrs = ["file.h"],
)

cc_library(
    name = "text",
    deps = ["@packages//:absl", "@packages//:utf8proc"],
    srcs = ["text.cc"],
    hdrs = ["text.h"],
)

cc_library(
    name = "process",
    deps = [":file", ":status"],
    srcs = ["process.cc"],
    hdrs = ["process.h"],
)

cc_library(
    name = "proto_json",
    deps = ["@packages//:protobuf"],
    srcs = ["proto_json.cc"],
    hdrs = ["proto_json.h"],
)

cc_library(
    name = "endpoint",
    deps = [":file", ":status", "@packages//:yaml_cpp"],
    srcs = ["endpoint.cc"],
    hdrs = ["endpoint.h"],
)

cc_library(
    name = "rpc",
    deps = [":status", "@packages//:grpc"],
    srcs = ["rpc.cc"],
    hdrs = ["rpc.h"],
)

cc_library(
    name = "hardware",
    deps = [":file"],
    linkopts = ["-ldl"],
    srcs = ["hardware.cc"],
    hdrs = ["hardware.h"],
)

cc_library(
    name = "output_folder",
    deps = [":file", ":status"],
    srcs = ["output_folder.cc"],
    hdrs = ["output_folder.h"],
)

cc_library(
    name = "command_line",
    deps = [":status", ":text"],
    hdrs = ["command_line.h"],
)

cc_library(
    name = "job_state",
    deps = ["//proto:job"],
    hdrs = ["job_state.h"],
)

cc_library(
    name = "test_util",
    deps = [":file", ":status"],
    testonly = True,
    hdrs = ["test_util.h"],
)

traind_test(
    name = "common_test",
    srcs = ["file_test.cc", "output_folder_test.cc", "process_test.cc", "text_test.cc"],
    deps = [":file", ":output_folder", ":process", ":test_util", ":text"],
)
