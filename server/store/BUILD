load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "database",
    srcs = ["database.cc"],
    hdrs = ["database.h"],
    deps = [
        "//common:file",
        "//common:status",
        "@packages//:sqlite",
    ],
)

cc_library(
    name = "job_store",
    srcs = ["job_store.cc"],
    hdrs = ["job_store.h"],
    deps = [
        ":database",
        "//common:file",
        "//common:job_state",
        "//common:status",
        "//proto:job",
    ],
)

traind_test(
    name = "job_store_test",
    srcs = ["job_store_test.cc"],
    deps = [
        ":database",
        ":job_store",
        "//common:test_util",
    ],
)
