load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "sampler",
    srcs = ["sampler.cc"],
    hdrs = ["sampler.h"],
)

cc_library(
    name = "generate",
    srcs = [
        "generate.cc",
        "prompt.cc",
        "prompt.h",
    ],
    hdrs = ["generate.h"],
    deps = [
        ":sampler",
        "//common/base:proto_json",
        "//common/base:text",
        "//common/cli:generate_arguments",
        "//common/job:ancestor",
        "//common/spec",
        "//common/system:hardware",
        "//worker/data/templates",
        "//worker/model:decoder",
        "//worker/model:weights",
    ],
)

traind_test(
    name = "sampler_test",
    srcs = ["sampler_test.cc"],
    deps = [
        ":sampler",
        "//common/testing:test_util",
    ],
)
