load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//tests:__pkg__", "//worker:__subpackages__"])

cc_library(
    name = "schedule",
    deps = ["//proto:spec"],
    hdrs = ["schedule.h"],
)

cc_library(
    name = "optimizer",
    deps = ["//common:file", "//common:status", "//kernels:interface", "//proto:spec", "//worker/device", "//worker/model:parameters", "@libtorch"],
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
)

traind_test(
    name = "optimizer_test",
    srcs = ["optimizer_test.cc"],
    deps = [":optimizer", ":schedule", "//common:test_util"],
)
