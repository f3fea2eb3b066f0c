load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//kernels:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "bf16_instructions",
    srcs = ["bf16_instructions.cc"],
    hdrs = ["bf16_instructions.h"],
)

cc_library(
    name = "strip_queue",
    srcs = ["strip_queue.cc"],
    hdrs = ["strip_queue.h"],
    deps = ["//kernels:interface"],
)

traind_test(
    name = "strip_queue_test",
    srcs = ["strip_queue_test.cc"],
    deps = [":strip_queue"],
)

cc_library(
    name = "cpu",
    srcs = [
        "amx.cc",
        "attention.cc",
        "block_squares.cc",
        "delta_rule.cc",
        "dropout.cc",
        "four_bit.cc",
        "gemm.cc",
        "layers.cc",
        "pack.cc",
        "tile.cc",
        "update.cc",
    ],
    hdrs = [
        "aligned_memory.h",
        "amx.h",
        "delta_rule.h",
        "four_bit.h",
        "kernels.h",
        "pack.h",
        "tile.h",
    ],
    defines = [
        # These add nothing that the kernels use, only compile time.
        "HWY_DISABLED_TARGETS=\\(HWY_SSSE3+HWY_AVX3_DL+HWY_AVX3_ZEN4+HWY_AVX3_SPR+HWY_AVX10_2\\)",
    ],
    # The inner loops are tuned for the code that GCC makes of them.
    features = ["gcc"],
    textual_hdrs = [
        "update.cc",
        "block_squares.cc",
        "delta_rule.cc",
        "dropout.cc",
        "four_bit.cc",
        "simd-inl.h",
        "attention.cc",
        "layers.cc",
        "pack.cc",
        "tile.cc",
        "values-inl.h",
    ],
    deps = [
        ":bf16_instructions",
        ":strip_queue",
        "//kernels:interface",
        "@packages//:highway",
    ],
)

traind_test(
    name = "kernels_test",
    size = "medium",
    srcs = ["kernels_test.cc"],
    deps = [
        ":cpu",
        "//kernels:conformance",
        "@packages//:highway",
    ],
)
