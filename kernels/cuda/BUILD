load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "CUDA_ONLY", "cuda_object", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//kernels:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "warp_kernels",
    hdrs = [
        "block_team.h",
        "packs.h",
        "shared_kernels.h",
        "warp.h",
        "warp_kernels.h",
        "warp_layers.h",
        "warp_norms.h",
        "warp_update.h",
    ],
    deps = ["//kernels:interface"],
)

cc_library(
    name = "launchers",
    hdrs = ["kernels.h"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//visibility:private"],
    deps = [
        "//kernels:interface",
        "@libtorch//:cudart",
    ],
)

cuda_object(
    name = "object",
    src = "kernels.cu",
    target_compatible_with = CUDA_ONLY,
    visibility = ["//visibility:private"],
    deps = [
        ":launchers",
        ":warp_kernels",
    ],
)

cc_library(
    name = "cuda",
    srcs = [":object"],
    deps = [":launchers"],
)

traind_test(
    name = "warp_kernels_test",
    srcs = ["warp_kernels_test.cc"],
    deps = [
        ":warp_kernels",
        "//kernels:conformance",
    ],
)

traind_test(
    name = "gpu_test",
    srcs = ["gpu_test.cc"],
    deps = [
        ":cuda",
        "//kernels:conformance",
        "//kernels:mirrors",
    ],
)
