load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//kernels:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "interface",
    hdrs = [
        "dropout.h",
        "portable.h",
        "scalar.h",
        "state_format.h",
        "sums.h",
        "update.h",
    ],
    textual_hdrs = [
        "codecs-inl.h",
        "rules-inl.h",
    ],
)

cc_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    deps = [":interface"],
)

cc_library(
    name = "conformance",
    testonly = True,
    srcs = ["conformance.cc"],
    hdrs = ["conformance.h"],
    deps = [
        ":reference",
        "@packages//:gtest",
    ],
)

traind_test(
    name = "reference_test",
    srcs = ["reference_test.cc"],
    deps = [":reference"],
)
