load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "CUDA_ONLY", "cuda_object", "traind_test")

package(default_visibility = ["//bench:__pkg__", "//kernels:__subpackages__", "//worker:__subpackages__"])

cc_library(
    name = "warp_kernels",
    deps = ["//kernels:interface"],
    hdrs = ["warp_kernels.h"],
)

cc_library(
    name = "launchers",
    deps = ["//kernels:interface", "@libtorch//:cudart"],
    hdrs = ["kernels.h"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//visibility:private"],
)

cuda_object(
    name = "object",
    src = "kernels.cu",
    deps = [":launchers", ":warp_kernels"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//visibility:private"],
)

cc_library(
    name = "cuda",
    deps = [":launchers"],
    srcs = [":object"],
)

cc_library(
    name = "device_array",
    deps = [":cuda"],
    hdrs = ["device_array.h"],
)

traind_test(
    name = "warp_kernels_test",
    srcs = ["warp_kernels_test.cc"],
    deps = [":warp_kernels", "//kernels:conformance"],
)

traind_test(
    name = "gpu_test",
    srcs = ["gpu_test.cc"],
    deps = [":cuda", ":device_array", "//kernels:conformance"],
)
