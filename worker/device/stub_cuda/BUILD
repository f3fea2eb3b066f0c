load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

# The CUDA flavour links the real runtime, and a pager that is built on it. No
# platform has this constraint, so the targets are skipped there.
CPU_ONLY = select({
    "//:cuda": ["//tools/bazel:cuda_flavor"],
    "//conditions:default": [],
})

cc_library(
    name = "stub_gpu",
    testonly = True,
    srcs = ["stub_gpu.cc"],
    hdrs = [
        "include/cuda_runtime_api.h",
        "stub_gpu.h",
    ],
    copts = ["-O0"],
    includes = ["include"],
    target_compatible_with = CPU_ONLY,
    deps = ["@packages//:gtest"],
)

traind_test(
    name = "gpu_pager_test",
    srcs = [
        "gpu_pager_test.cc",
        "//worker/device:gpu_pager.cc",
        "//worker/device:gpu_pager.h",
    ],
    deps = [
        ":stub_gpu",
        "//common/base:text",
        "//common/spec",
        "//common/testing:test_util",
        "//worker/optim:state_store",
        "//worker/plan",
    ],
)
