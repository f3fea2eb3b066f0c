load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "schedule",
    hdrs = ["schedule.h"],
    deps = ["//proto:spec"],
)

cc_library(
    name = "optimizer",
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
    deps = [
        "//common:file",
        "//common:status",
        "//kernels:interface",
        "//proto:spec",
        "//worker/device",
        "//worker/model:parameters",
        "@libtorch",
    ],
)

traind_test(
    name = "optimizer_test",
    srcs = ["optimizer_test.cc"],
    deps = [
        ":optimizer",
        ":schedule",
        "//common:test_util",
    ],
)
