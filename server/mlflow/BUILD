load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "mlflow",
    srcs = [
        "api.cc",
        "api.h",
        "entries.cc",
        "reporter.cc",
        "run_writer.cc",
        "run_writer.h",
        "settings.cc",
    ],
    hdrs = [
        "entries.h",
        "reporter.h",
        "settings.h",
    ],
    copts = ["-O1"],
    deps = [
        "//common/base:escape",
        "//common/base:proto_json",
        "//common/base:sha256",
        "//common/base:status",
        "//common/base:text",
        "//common/base:version",
        "//common/fs:folders",
        "//common/http:client",
        "//common/http:json",
        "//common/job:job_state",
        "//common/job:step_values",
        "//server/store",
        "@packages//:absl",
    ],
)

traind_test(
    name = "entries_test",
    srcs = ["entries_test.cc"],
    deps = [
        ":mlflow",
        "//common/testing:test_util",
    ],
)
