load("@rules_cc//cc:defs.bzl", "cc_binary")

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
        "//common/base:logging",
        "//common/cli:command_line",
        "//common/net:endpoint",
        "//server/http:routes",
        "//server/launch:factory",
        "//server/rpc:rpc_server",
    ],
)
