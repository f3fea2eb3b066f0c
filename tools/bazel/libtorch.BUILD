load("@rules_cc//cc:defs.bzl", "cc_library")
load(":defs.bzl", "CUDART_LINKOPTS", "CUDA_INCLUDE", "CUDA_LINKOPTS", "INCLUDE", "LINKOPTS")

cc_library(
    name = "libtorch",
    hdrs = glob(
        [INCLUDE + "/**"],
        exclude = ["*/nccl.h"],
    ),
    defines = ["USE_DISTRIBUTED"],
    includes = [
        INCLUDE,
        INCLUDE + "/torch/csrc/api/include",
    ],
    linkopts = LINKOPTS,
    target_compatible_with = select({
        "@traind//tools/bazel:sanitizer": ["@traind//tools/bazel:no_sanitizer"],
        "//conditions:default": [],
    }),
    visibility = ["@traind//worker:__subpackages__"],
)

# The CUDA runtime that this LibTorch uses: a process must hold only one.
cc_library(
    name = "cudart",
    linkopts = CUDART_LINKOPTS,
    visibility = ["@traind//kernels/cuda:__pkg__"],
    deps = ["@cuda//:headers"],
)

# List this under `implementation_deps`, so that dependents are not compiled again for CUDA.
cc_library(
    name = "cuda",
    hdrs = glob([CUDA_INCLUDE + "/**"]),
    defines = ["USE_C10D_NCCL"],
    includes = [CUDA_INCLUDE],
    linkopts = CUDA_LINKOPTS,
    visibility = ["@traind//worker:__subpackages__"],
    deps = [
        ":cudart",
        ":libtorch",
    ],
)
