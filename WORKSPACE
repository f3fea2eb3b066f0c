workspace(name = "traind")

load("//tools/bazel:repositories.bzl", "clang_headers", "cuda_toolkit", "libtorch", "packages")

local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)

packages(name = "packages")

libtorch(name = "libtorch")

cuda_toolkit(name = "cuda")

clang_headers(name = "clang_headers")

register_toolchains("@packages//:toolchain")
