load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "ancestor",
    srcs = [
        "ancestor.cc",
        "chosen_ancestor.cc",
    ],
    hdrs = [
        "ancestor.h",
        "chosen_ancestor.h",
    ],
    implementation_deps = [
        ":job_score",
        "//common/fs:disk",
    ],
    deps = [
        ":manifest",
        ":path_rules",
    ],
)

cc_library(
    name = "job_score",
    srcs = ["job_score.cc"],
    hdrs = ["job_score.h"],
    deps = [
        "//proto:job",
        "@packages//:absl",
    ],
)

cc_library(
    name = "input_files",
    srcs = ["input_files.cc"],
    hdrs = ["input_files.h"],
    deps = [
        ":ancestor",
        "//common/spec",
    ],
)

cc_library(
    name = "kept_inputs",
    srcs = ["kept_inputs.cc"],
    hdrs = ["kept_inputs.h"],
    implementation_deps = ["//common/http:json"],
    deps = [":path_rules"],
)

cc_library(
    name = "kept_models",
    srcs = ["kept_models.cc"],
    hdrs = ["kept_models.h"],
    implementation_deps = [
        ":kept_inputs",
        "//common/fs:disk",
    ],
    deps = [":path_rules"],
)

cc_library(
    name = "manifest",
    srcs = ["manifest.cc"],
    hdrs = ["manifest.h"],
    implementation_deps = ["//common/fs:disk"],
    deps = [
        ":output_folder",
        "//common/base:proto_json",
        "//common/base:status",
        "//common/fs:file",
        "//common/fs:folders",
        "//common/spec",
        "//proto:checkpoint",
    ],
)

cc_library(
    name = "spec_changes",
    srcs = ["spec_changes.cc"],
    hdrs = ["spec_changes.h"],
    implementation_deps = [
        "//common/fs:disk",
    ],
    deps = [":manifest"],
)

cc_library(
    name = "output_folder",
    srcs = ["output_folder.cc"],
    hdrs = ["output_folder.h"],
    implementation_deps = ["//common/fs:disk"],
    deps = [
        "//common/base:status",
        "//common/fs:file",
        "//common/fs:folders",
    ],
)

cc_library(
    name = "path_rules",
    srcs = ["path_rules.cc"],
    hdrs = ["path_rules.h"],
    deps = [
        ":output_folder",
        "//common/fs:data_files",
        "//common/fs:folders",
        "//common/spec",
        "//proto:worker_service",
    ],
)

cc_library(
    name = "result_files",
    srcs = ["result_files.cc"],
    hdrs = ["result_files.h"],
    implementation_deps = [
        "//common/fs:disk",
        "//common/fs:folders",
        "//common/http:json",
    ],
    deps = [
        "//common/base:status",
        "//common/fs:file",
    ],
)

cc_library(
    name = "checkpoint_sizes",
    srcs = ["checkpoint_sizes.cc"],
    hdrs = ["checkpoint_sizes.h"],
    implementation_deps = ["//common/fs:disk"],
    deps = [
        "//common/fs:file",
        "//proto:checkpoint",
    ],
)

cc_library(
    name = "eval_loss",
    srcs = ["eval_loss.cc"],
    hdrs = ["eval_loss.h"],
    deps = ["//proto:job"],
)

cc_library(
    name = "job_state",
    hdrs = ["job_state.h"],
    deps = ["//proto:job"],
)

cc_library(
    name = "step_values",
    srcs = ["step_values.cc"],
    hdrs = ["step_values.h"],
    deps = [
        "//proto:job",
        "@packages//:absl",
    ],
)

traind_test(
    name = "job_test",
    srcs = [
        "manifest_test.cc",
        "output_folder_test.cc",
    ],
    deps = [
        ":manifest",
        ":output_folder",
        "//common/testing:test_util",
    ],
)

cc_library(
    name = "slurm_folder",
    srcs = ["slurm_folder.cc"],
    hdrs = ["slurm_folder.h"],
    deps = [
        "//common/base:status",
        "//common/fs:file",
        "//common/fs:folders",
        "//common/system:process",
        "//proto:slurm",
    ],
)
