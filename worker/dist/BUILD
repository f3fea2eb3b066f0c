load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "gloo_headers",
    hdrs = glob(["gloo_headers/**"]),
    includes = ["gloo_headers"],
    visibility = ["//visibility:private"],
)

cc_library(
    name = "process_group",
    srcs = ["process_group.cc"],
    hdrs = ["process_group.h"],
    local_defines = ["USE_C10D_GLOO"],
    deps = [
        ":collective_error",
        ":gloo_headers",
        ":pulse",
        "//common:file",
        "//common:status",
        "@libtorch",
    ] + select({
        "//:cuda": ["@libtorch//:cuda"],
        "//conditions:default": [],
    }),
)

cc_library(
    name = "pulse",
    hdrs = ["pulse.h"],
)

cc_library(
    name = "collective_error",
    hdrs = ["collective_error.h"],
    deps = ["//common:status"],
)

traind_test(
    name = "collective_error_test",
    srcs = ["collective_error_test.cc"],
    deps = [
        ":collective_error",
        "//common:test_util",
    ],
)
