load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

cc_library(
    name = "inspect",
    srcs = ["inspect.cc"],
    hdrs = ["inspect.h"],
    deps = [
        "//common/base:escape",
        "//common/base:text",
        "//worker/job",
    ],
)

cc_binary(
    name = "traind-worker",
    visibility = ["//:__pkg__"],
    deps = [":main"],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    copts = ["-O0"],
    visibility = ["//tests/fake_gpu:__pkg__"],
    deps = [
        ":inspect",
        ":node",
        ":openmp_registration",
        ":slurm_node",
        "//common/base:escape",
        "//common/base:logging",
        "//common/base:text",
        "//common/cli:command_line",
        "//common/cli:standard_input",
        "//common/spec",
        "//common/spec:lora_spec",
        "//common/system:hardware",
        "//worker/doctor",
        "//worker/evaluate",
        "//worker/export",
        "//worker/generate",
        "//worker/generate:replay_samples",
        "//worker/plan",
        "//worker/push",
        "//worker/train:rank",
    ],
)

cc_library(
    name = "node",
    srcs = ["node.cc"],
    hdrs = ["node.h"],
    deps = [
        "//common/job:output_folder",
        "//common/system:memory_kills",
        "//common/system:process",
    ],
)

cc_library(
    name = "openmp_registration",
    srcs = ["openmp_registration.cc"],
    linkopts = [
        "-Wl,--export-dynamic-symbol=shm_open",
        "-ldl",
    ],
    alwayslink = True,
)

cc_library(
    name = "slurm_node",
    srcs = ["slurm_node.cc"],
    hdrs = ["slurm_node.h"],
    deps = [
        ":node",
        "//common/base:text",
        "//common/job:slurm_folder",
        "//common/net:endpoint",
    ],
)

cc_binary(
    name = "test_slurm_node",
    testonly = True,
    srcs = ["test_slurm_node.cc"],
    visibility = ["//server/launch:__subpackages__"],
    deps = [":slurm_node"],
)
