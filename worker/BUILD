load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

cc_library(
    name = "inspect",
    srcs = ["inspect.cc"],
    hdrs = ["inspect.h"],
    deps = [
        "//common:text",
        "//worker/train:job_inputs",
    ],
)

cc_binary(
    name = "traind-worker",
    srcs = ["main.cc"],
    copts = ["-O0"],
    visibility = ["//:__pkg__"],
    deps = [
        ":inspect",
        "//common:command_line",
        "//common:hardware",
        "//common:text",
        "//common/spec",
        "//worker/generate",
        "//worker/plan",
        "//worker/train:rank",
    ],
)
