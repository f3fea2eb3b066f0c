load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

cc_library(
    name = "inspect",
    deps = ["//common:text", "//worker/train:job_inputs"],
    srcs = ["inspect.cc"],
    hdrs = ["inspect.h"],
)

cc_binary(
    name = "traind-worker",
    srcs = ["main.cc"],
    deps = [":inspect", "//common:command_line", "//common:hardware", "//common:text", "//common/spec", "//worker/model:safetensors", "//worker/train:rank"],
    copts = ["-O0"],
    visibility = ["//:__pkg__"],
)
