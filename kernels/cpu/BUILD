load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//kernels:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "cpu",
    srcs = [
        "attention.cc",
        "block_squares.cc",
        "dropout.cc",
        "layers.cc",
        "product.cc",
        "update.cc",
    ],
    hdrs = ["kernels.h"],
    defines = [
        # These add nothing that the kernels use, only compile time.
        "HWY_DISABLED_TARGETS=\\(HWY_SSSE3+HWY_AVX3_DL+HWY_AVX3_ZEN4+HWY_AVX3_SPR+HWY_AVX10_2\\)",
    ],
    textual_hdrs = [
        "update.cc",
        "block_squares.cc",
        "dropout.cc",
        "simd-inl.h",
        "attention.cc",
        "layers.cc",
        "product.cc",
        "tile-inl.h",
        "values-inl.h",
    ],
    deps = [
        "//kernels:interface",
        "@packages//:highway",
    ],
)

traind_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":cpu",
        "//kernels:conformance",
        "@packages//:highway",
    ],
)
