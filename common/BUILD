load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "status",
    hdrs = ["status.h"],
    deps = ["@packages//:absl"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [":status"],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = [
        "@packages//:absl",
        "@packages//:utf8proc",
    ],
)

cc_library(
    name = "process",
    srcs = ["process.cc"],
    hdrs = ["process.h"],
    deps = [
        ":file",
        ":status",
    ],
)

cc_library(
    name = "proto_json",
    srcs = ["proto_json.cc"],
    hdrs = ["proto_json.h"],
    deps = ["@packages//:protobuf"],
)

cc_library(
    name = "endpoint",
    srcs = ["endpoint.cc"],
    hdrs = ["endpoint.h"],
    deps = [
        ":file",
        ":status",
        "@packages//:yaml_cpp",
    ],
)

cc_library(
    name = "rpc",
    srcs = ["rpc.cc"],
    hdrs = ["rpc.h"],
    deps = [
        ":endpoint",
        ":status",
        ":text",
        "//proto:error_details",
        "@packages//:crypto",
        "@packages//:grpc",
    ],
)

cc_library(
    name = "hardware",
    srcs = ["hardware.cc"],
    hdrs = ["hardware.h"],
    linkopts = ["-ldl"],
    deps = [":file"],
)

cc_library(
    name = "output_folder",
    srcs = ["output_folder.cc"],
    hdrs = ["output_folder.h"],
    deps = [
        ":file",
        ":folders",
        ":status",
    ],
)

cc_library(
    name = "folders",
    srcs = ["folders.cc"],
    hdrs = ["folders.h"],
    deps = [
        ":file",
        ":status",
        ":text",
    ],
)

cc_library(
    name = "data_files",
    srcs = ["data_files.cc"],
    hdrs = ["data_files.h"],
    deps = [
        ":file",
        ":status",
    ],
)

cc_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = ["sha256.h"],
    deps = [
        "@packages//:absl",
        "@packages//:crypto",
    ],
)

cc_library(
    name = "manifest",
    srcs = ["manifest.cc"],
    hdrs = ["manifest.h"],
    deps = [
        ":file",
        ":folders",
        ":output_folder",
        ":proto_json",
        ":status",
        "//common/spec",
        "//proto:checkpoint",
    ],
)

cc_library(
    name = "path_rules",
    srcs = ["path_rules.cc"],
    hdrs = ["path_rules.h"],
    deps = [
        ":data_files",
        ":folders",
        ":output_folder",
        "//common/spec",
        "//proto:worker_service",
    ],
)

cc_library(
    name = "command_line",
    hdrs = ["command_line.h"],
    deps = [
        ":generate_arguments",
        ":status",
        ":text",
        ":version",
    ],
)

cc_library(
    name = "job_state",
    hdrs = ["job_state.h"],
    deps = ["//proto:job"],
)

cc_library(
    name = "test_util",
    testonly = True,
    hdrs = ["test_util.h"],
    deps = [
        ":file",
        ":status",
    ],
)

traind_test(
    name = "common_test",
    srcs = [
        "file_test.cc",
        "manifest_test.cc",
        "output_folder_test.cc",
        "process_test.cc",
        "text_test.cc",
    ],
    deps = [
        ":file",
        ":manifest",
        ":output_folder",
        ":process",
        ":test_util",
        ":text",
    ],
)

cc_library(
    name = "ancestor",
    srcs = ["ancestor.cc"],
    hdrs = ["ancestor.h"],
    deps = [
        ":manifest",
        ":path_rules",
    ],
)

cc_library(
    name = "generate_arguments",
    hdrs = ["generate_arguments.h"],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

cc_library(
    name = "step_values",
    srcs = ["step_values.cc"],
    hdrs = ["step_values.h"],
    deps = [
        "//proto:job",
        "@packages//:absl",
    ],
)
