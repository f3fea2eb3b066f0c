load("@rules_cc//cc:defs.bzl", "cc_library", "cc_toolchain")
load("@traind//tools/bazel:toolchain.bzl", "conda_toolchain_config")
load(":defs.bzl", "LINKOPTS", "PREFIX")

package(default_visibility = ["//visibility:public"])

# The toolchain finds the headers, so a library is only its link flags.
[
    cc_library(
        name = name,
        linkopts = linkopts,
    )
    for name, linkopts in LINKOPTS.items()
]

filegroup(name = "empty")

conda_toolchain_config(
    name = "gcc_config",
    prefix = PREFIX,
)

cc_toolchain(
    name = "gcc",
    all_files = ":empty",
    compiler_files = ":empty",
    dwp_files = ":empty",
    linker_files = ":empty",
    objcopy_files = ":empty",
    strip_files = ":empty",
    toolchain_config = ":gcc_config",
)

toolchain(
    name = "toolchain",
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
