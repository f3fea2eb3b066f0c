load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//bench:__pkg__", "//kernels:__subpackages__", "//worker:__subpackages__"])

cc_library(
    name = "interface",
    hdrs = ["adamw.h", "dropout.h", "portable.h", "state_format.h"],
)

cc_library(
    name = "reference",
    deps = [":interface"],
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
)

cc_library(
    name = "conformance",
    deps = [":reference", "@packages//:gtest"],
    testonly = True,
    hdrs = ["conformance.h"],
)

traind_test(
    name = "reference_test",
    srcs = ["reference_test.cc"],
    deps = [":conformance", ":reference"],
)
