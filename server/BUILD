load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "traind",
    srcs = ["main.cc"],
    copts = ["-O0"],
    visibility = ["//:__pkg__"],
    deps = [
        "//common:command_line",
        "//common:endpoint",
        "//common:hardware",
        "//server/launch:local_launcher",
        "//server/rpc:rpc_server",
    ],
)
