load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "status",
    hdrs = ["status.h"],
    deps = ["@packages//:absl"],
)

cc_library(
    name = "errors",
    srcs = ["errors.cc"],
    hdrs = ["errors.h"],
    deps = ["@packages//:absl"],
)

cc_library(
    name = "logging",
    srcs = ["logging.cc"],
    hdrs = ["logging.h"],
    deps = ["@packages//:absl"],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    implementation_deps = [":escape"],
    deps = [
        "@packages//:absl",
        "@packages//:utf8proc",
    ],
)

cc_library(
    name = "escape",
    srcs = ["escape.cc"],
    hdrs = ["escape.h"],
    deps = [
        "@packages//:absl",
        "@packages//:utf8proc",
    ],
)

cc_library(
    name = "byte_progress",
    hdrs = ["byte_progress.h"],
    deps = [":text"],
)

cc_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = ["sha256.h"],
    deps = [
        "@packages//:absl",
        "@packages//:crypto",
    ],
)

cc_library(
    name = "proto_json",
    srcs = ["proto_json.cc"],
    hdrs = ["proto_json.h"],
    deps = ["@packages//:protobuf"],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

traind_test(
    name = "base_test",
    srcs = ["text_test.cc"],
    deps = [
        ":escape",
        ":text",
        "//common/testing:test_util",
    ],
)
