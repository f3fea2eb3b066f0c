load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "spec",
    srcs = [
        "changes.cc",
        "checker.cc",
        "follow_ons.cc",
        "foreign_keys.cc",
        "format_spec.cc",
        "key_hints.cc",
        "key_hints.h",
        "load.cc",
        "objective_spec.cc",
        "optimizer_spec.cc",
        "prompt_keys.cc",
        "reading.cc",
        "references.h",
        "resolved_spec.cc",
        "saved_spec.cc",
        "source_spec.cc",
        "source_spec.h",
        "spec.cc",
        "spec_values.cc",
        "step_keys.cc",
        "task_spec.cc",
        "training_defaults.cc",
        "urls.cc",
        "validate.cc",
        "yaml.cc",
        "yaml_scalars.cc",
    ],
    hdrs = [
        "changes.h",
        "checker.h",
        "follow_ons.h",
        "foreign_keys.h",
        "load.h",
        "objective_spec.h",
        "optimizer_spec.h",
        "prompt_keys.h",
        "reading.h",
        "resolved_spec.h",
        "saved_spec.h",
        "spec.h",
        "spec_values.h",
        "step_keys.h",
        "task_spec.h",
        "training_defaults.h",
        "urls.h",
        "validate.h",
        "yaml.h",
        "yaml_scalars.h",
    ],
    implementation_deps = [":job_id"],
    deps = [
        ":choices",
        ":dataset_url",
        ":location",
        ":s3_url",
        "//common/base:errors",
        "//common/base:proto_json",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:data_files",
        "//common/fs:file",
        "//proto:spec",
        "@packages//:iconv",
        "@packages//:yaml_cpp",
    ],
)

cc_library(
    name = "lora_spec",
    hdrs = ["lora_spec.h"],
    deps = ["//proto:spec"],
)

cc_library(
    name = "size_limits",
    srcs = ["size_limits.cc"],
    hdrs = ["size_limits.h"],
    deps = [":spec"],
)

traind_test(
    name = "spec_test",
    srcs = [
        "errors_test.cc",
        "location_test.cc",
        "resolved_spec_test.cc",
        "saved_spec_test.cc",
        "size_limits_test.cc",
        "spec_test.cc",
        "training_defaults_test.cc",
    ],
    deps = [
        ":location",
        ":size_limits",
        ":spec",
        "//common/base:errors",
        "//common/base:proto_json",
        "//common/testing:test_util",
    ],
)

cc_library(
    name = "job_id",
    hdrs = ["job_id.h"],
)

cc_library(
    name = "location",
    srcs = ["location.cc"],
    hdrs = ["location.h"],
    deps = ["@packages//:absl"],
)

cc_library(
    name = "dataset_url",
    srcs = ["dataset_url.cc"],
    hdrs = ["dataset_url.h"],
    deps = [
        ":location",
        "//common/base:status",
    ],
)

cc_library(
    name = "choices",
    hdrs = ["choices.h"],
    deps = ["//proto:spec"],
)

cc_library(
    name = "s3_url",
    srcs = ["s3_url.cc"],
    hdrs = ["s3_url.h"],
    deps = [
        "//common/base:status",
        "//common/fs:folders",
    ],
)

cc_library(
    name = "rate_range",
    srcs = ["rate_range.cc"],
    hdrs = ["rate_range.h"],
    deps = [":spec"],
)
