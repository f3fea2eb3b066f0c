load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "spec",
    srcs = [
        "changes.cc",
        "checker.h",
        "optimizer_spec.cc",
        "spec.cc",
        "validate.cc",
        "yaml.cc",
    ],
    hdrs = [
        "changes.h",
        "optimizer_spec.h",
        "spec.h",
        "validate.h",
        "yaml.h",
    ],
    deps = [
        "//common:data_files",
        "//common:file",
        "//common:proto_json",
        "//common:status",
        "//common:text",
        "//proto:spec",
        "@packages//:yaml_cpp",
    ],
)

traind_test(
    name = "spec_test",
    srcs = ["spec_test.cc"],
    deps = [
        ":spec",
        "//common:proto_json",
        "//common:test_util",
    ],
)
