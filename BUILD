exports_files([
    ".clang-tidy",
    "tools/env/slurm.sh",
])

config_setting(
    name = "cuda",
    define_values = {"flavor": "cuda"},
    visibility = ["//visibility:public"],
)

filegroup(
    name = "binaries",
    srcs = [
        "//client:trainctl",
        "//server:traind",
        "//worker:traind-worker",
    ],
    visibility = ["//tests:__pkg__"],
)
