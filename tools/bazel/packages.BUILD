load("@rules_cc//cc:defs.bzl", "cc_library", "cc_toolchain")
load("@traind//tools/bazel:toolchain.bzl", "conda_toolchain_config")
load(":defs.bzl", "CLANG_PREFIX", "LINKOPTS", "PREFIX")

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

filegroup(
    name = "precompiler",
    srcs = [
        "precompiled_headers.h",
        "with_precompiled_headers.sh",
    ],
)

conda_toolchain_config(
    name = "config",
    clang_prefix = CLANG_PREFIX,
    prefix = PREFIX,
)

cc_toolchain(
    name = "compilers",
    all_files = ":empty",
    compiler_files = ":precompiler",
    dwp_files = ":empty",
    linker_files = ":empty",
    objcopy_files = ":empty",
    strip_files = ":empty",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":compilers",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
