load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "process",
    srcs = ["process.cc"],
    hdrs = ["process.h"],
    deps = [
        "//common/base:status",
        "//common/fs:file",
    ],
)

cc_library(
    name = "hardware",
    srcs = ["hardware.cc"],
    hdrs = ["hardware.h"],
    linkopts = ["-ldl"],
    deps = ["//common/fs:file"],
)

cc_library(
    name = "memory_kills",
    srcs = ["memory_kills.cc"],
    hdrs = ["memory_kills.h"],
    deps = ["//common/fs:file"],
)

traind_test(
    name = "system_test",
    srcs = [
        "memory_kills_test.cc",
        "process_test.cc",
    ],
    deps = [
        ":memory_kills",
        ":process",
        "//common/testing:test_util",
    ],
)

cc_library(
    name = "interrupts",
    srcs = ["interrupts.cc"],
    hdrs = ["interrupts.h"],
    deps = ["//common/base:status"],
)
