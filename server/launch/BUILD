load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "launcher",
    hdrs = [
        "launcher.h",
        "launcher_options.h",
        "machine.h",
    ],
    deps = [
        "//common/base:status",
        "//common/fs:file",
        "//common/net:endpoint",
        "//common/system:process",
    ],
)

cc_library(
    name = "local_launcher",
    srcs = [
        "local_launcher.cc",
        "memory_kills.cc",
    ],
    hdrs = [
        "local_launcher.h",
        "memory_kills.h",
    ],
    deps = [
        ":launcher",
        "//common/job:output_folder",
        "//common/system:hardware",
    ],
)

traind_test(
    name = "launch_test",
    srcs = [
        "launcher_contract_test.cc",
        "memory_kills_test.cc",
    ],
    deps = [
        ":local_launcher",
        "//common/job:output_folder",
        "//common/testing:test_util",
        "//server/launch/kubernetes",
        "//server/launch/kubernetes:fake_cluster",
    ],
)
