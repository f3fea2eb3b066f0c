load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "public_view",
    srcs = ["public_view.cc"],
    hdrs = ["public_view.h"],
    deps = [
        "//proto:job",
        "//server/store",
    ],
)

traind_test(
    name = "public_view_test",
    srcs = ["public_view_test.cc"],
    deps = [
        ":public_view",
        "//common/base:proto_json",
        "//proto:job_service",
    ],
)
