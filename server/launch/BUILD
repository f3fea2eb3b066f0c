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
    name = "setting_checks",
    srcs = ["setting_checks.cc"],
    hdrs = ["setting_checks.h"],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "@packages//:protobuf",
    ],
)

cc_library(
    name = "local_launcher",
    srcs = ["local_launcher.cc"],
    hdrs = ["local_launcher.h"],
    deps = [
        ":launcher",
        "//common/job:output_folder",
        "//common/system:hardware",
        "//common/system:memory_kills",
    ],
)

traind_test(
    name = "launch_test",
    size = "medium",
    srcs = [
        "launcher_contract_test.cc",
    ],
    data = ["//worker:test_slurm_node"],
    # tools/env/slurm.sh needs these to find its cache, or to fill it.
    env_inherit = [
        "HOME",
        "PATH",
        "XDG_CACHE_HOME",
        "http_proxy",
    ],
    deps = [
        ":local_launcher",
        "//common/job:output_folder",
        "//common/testing:test_util",
        "//server/launch/kubernetes",
        "//server/launch/kubernetes:fake_cluster",
        "//server/launch/slurm",
        "//server/launch/slurm:test_cluster",
    ],
)
