load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "kernels",
    srcs = ["kernels.cc"],
    hdrs = ["kernels.h"],
    copts = ["-O0"],
    deps = [
        "//common/base:status",
        "//kernels:conformance_cases",
        "//kernels:mirrors",
        "//kernels/cpu",
        "//kernels/cpu:bf16_instructions",
        "//worker/device",
        "@libtorch",
    ],
)

cc_library(
    name = "doctor",
    srcs = [
        "checks.cc",
        "collectives.cc",
        "collectives.h",
    ],
    hdrs = ["checks.h"],
    copts = ["-O0"],
    linkopts = ["-ldl"],
    local_defines = select({
        "//:cuda": ["TRAIND_CUDA"],
        "//conditions:default": [],
    }),
    deps = [
        ":kernels",
        "//common/base:status",
        "//common/base:text",
        "//common/system:hardware",
        "//common/system:process",
        "//worker/device",
        "//worker/dist:process_group",
        "@libtorch",
    ],
)

traind_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":kernels",
        "//common/testing:test_util",
    ],
)
