load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "housekeeper",
    srcs = [
        "caches.cc",
        "caches.h",
        "housekeeper.cc",
        "old_checkpoints.cc",
        "old_checkpoints.h",
    ],
    hdrs = ["housekeeper.h"],
    implementation_deps = [
        "//common/base:escape",
        "//common/job:result_files",
    ],
    deps = [
        "//common/base:text",
        "//common/job:checkpoint_sizes",
        "//common/job:job_state",
        "//common/job:manifest",
        "//common/job:output_folder",
        "//server/scheduler",
        "//server/store",
        "@packages//:absl",
    ],
)

cc_library(
    name = "relocation",
    srcs = [
        "moved_files.cc",
        "moved_files.h",
        "relocation.cc",
    ],
    hdrs = ["relocation.h"],
    implementation_deps = [
        "//common/fs:disk",
        "//common/job:kept_inputs",
    ],
    deps = [
        "//common/base:text",
        "//common/job:job_state",
        "//common/job:manifest",
        "//common/job:output_folder",
        "//common/spec",
        "//server/scheduler",
        "//server/store",
        "@packages//:absl",
    ],
)

traind_test(
    name = "upkeep_test",
    srcs = [
        "housekeeper_test.cc",
        "relocation_test.cc",
    ],
    deps = [
        ":housekeeper",
        ":relocation",
        "//server/scheduler:test_rig",
    ],
)
