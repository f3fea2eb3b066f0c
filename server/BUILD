load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

cc_library(
    name = "launcher_factory",
    srcs = ["launcher_factory.cc"],
    hdrs = ["launcher_factory.h"],
    deps = [
        "//server/files:state_folder",
        "//server/launch:launcher",
        "//server/launch:local_launcher",
        "//server/launch/kubernetes",
        "//server/launch/slurm",
    ],
)

traind_test(
    name = "launcher_factory_test",
    srcs = ["launcher_factory_test.cc"],
    deps = [
        ":launcher_factory",
        "//common/testing:test_util",
    ],
)

cc_binary(
    name = "traind",
    srcs = [
        "coordinator.cc",
        "coordinator.h",
        "main.cc",
    ],
    copts = ["-O0"],
    visibility = ["//:__pkg__"],
    deps = [
        ":launcher_factory",
        "//common/base:logging",
        "//common/cli:command_line",
        "//common/net:endpoint",
        "//server/http:routes",
        "//server/mlflow",
        "//server/rpc:rpc_server",
        "//server/upkeep:housekeeper",
        "//server/upkeep:relocation",
    ],
)
