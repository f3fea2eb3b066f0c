load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//kernels:__subpackages__",
    "//tests/fake_gpu:__pkg__",
    "//worker:__subpackages__",
])

cc_library(
    name = "activation",
    hdrs = ["activation.h"],
)

cc_library(
    name = "interface",
    hdrs = [
        "attention.h",
        "cached_attention.h",
        "divergence.h",
        "dropout.h",
        "four_bit.h",
        "gemm.h",
        "layers.h",
        "linear_attention.h",
        "noise.h",
        "portable.h",
        "rule.h",
        "scalar.h",
        "state_format.h",
        "sums.h",
        "update.h",
        "values.h",
    ],
    textual_hdrs = [
        "codecs-inl.h",
        "rules-inl.h",
        "activation-inl.h",
        "convolution-inl.h",
        "delta_rule-inl.h",
        "softcap-inl.h",
        "cached_attention-inl.h",
        "divergence-inl.h",
        "noise-inl.h",
        "sum_rows-inl.h",
    ] + glob(["rules/*-inl.h"]),
    deps = [":activation"],
)

cc_library(
    name = "reference",
    srcs = [
        "reference.cc",
        "reference_delta_rule.cc",
        "reference_delta_rule.h",
        "reference_layers.cc",
    ],
    hdrs = ["reference.h"],
    deps = [":interface"],
)

cc_library(
    name = "conformance_cases",
    srcs = [
        "conformance.cc",
        "conformance_layers.cc",
        "conformance_trace.h",
    ],
    hdrs = ["conformance.h"],
    deps = [":reference"],
)

cc_library(
    name = "mirrors",
    srcs = ["mirrors.cc"],
    hdrs = [
        "call_pointers.h",
        "mirrors.h",
    ],
    deps = [":interface"],
)

cc_library(
    name = "conformance",
    testonly = True,
    srcs = ["conformance_skips.cc"],
    deps = [
        ":conformance_cases",
        "@packages//:gtest",
    ],
)

traind_test(
    name = "reference_test",
    srcs = ["reference_test.cc"],
    deps = [":reference"],
)

traind_test(
    name = "rules_test",
    srcs = ["rules_test.cc"],
    deps = [":interface"],
)
