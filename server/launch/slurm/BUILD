load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "slurm",
    srcs = [
        "batch.cc",
        "commands.cc",
        "launcher.cc",
        "settings.cc",
        "tracker.cc",
        "verdict.cc",
    ],
    hdrs = [
        "batch.h",
        "commands.h",
        "launcher.h",
        "settings.h",
        "tracker.h",
        "verdict.h",
    ],
    copts = ["-O1"],
    deps = [
        "//common/base:proto_json",
        "//common/base:text",
        "//common/fs:folders",
        "//common/job:slurm_folder",
        "//common/spec",
        "//proto:slurm",
        "//server/files:state_folder",
        "//server/launch:launcher",
        "//server/launch:setting_checks",
        "@packages//:absl",
    ],
)

cc_library(
    name = "test_cluster",
    testonly = True,
    hdrs = ["test_cluster.h"],
    data = [
        "testdata/slurm.conf",
        "//:tools/env/slurm.sh",
    ],
    deps = [
        "//common/system:process",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "slurm_test",
    srcs = [
        "launcher_test.cc",
        "settings_test.cc",
    ],
    deps = [
        ":slurm",
        "//common/testing:test_util",
    ],
)
