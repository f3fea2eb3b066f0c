load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "database",
    deps = ["//common:file", "//common:status", "@packages//:sqlite"],
    srcs = ["database.cc"],
    hdrs = ["database.h"],
)

cc_library(
    name = "job_store",
    deps = [":database", "//common:file", "//common:job_state", "//common:status", "//proto:job"],
    srcs = ["job_store.cc"],
    hdrs = ["job_store.h"],
)

traind_test(
    name = "job_store_test",
    srcs = ["job_store_test.cc"],
    deps = [":database", ":job_store", "//common:test_util"],
)
