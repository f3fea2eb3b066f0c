load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "endpoint",
    srcs = ["endpoint.cc"],
    hdrs = ["endpoint.h"],
    deps = [
        "//common/base:status",
        "//common/fs:file",
        "@packages//:yaml_cpp",
    ],
)

cc_library(
    name = "rpc",
    srcs = ["rpc.cc"],
    hdrs = ["rpc.h"],
    deps = [
        ":endpoint",
        "//common/base:errors",
        "//common/base:status",
        "//common/base:text",
        "//proto:error_details",
        "@packages//:crypto",
        "@packages//:grpc",
    ],
)
