load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "CUDA_ONLY", "traind_test")

package(default_visibility = ["//tests:__pkg__", "//worker:__subpackages__"])

cc_library(
    name = "device",
    deps = ["//common:file", "//common:status", "//common:text", "//kernels:interface", "//kernels/cpu", "@libtorch"] + select({"//:cuda": ["//kernels/cuda", "@libtorch//:cuda"], "//conditions:default": []}),
    srcs = ["cpu.cc"] + select({"//:cuda": ["gpu.cc"], "//conditions:default": ["no_gpu.cc"]}),
    hdrs = ["device.h"],
    copts = ["-fopenmp"],
)

traind_test(
    name = "cuda_link_test",
    srcs = ["cuda_link_test.cc"],
    deps = [":device"],
    target_compatible_with = CUDA_ONLY,
)
