load("@rules_cc//cc:defs.bzl", "cc_library")
load(":defs.bzl", "CUDART_LINKOPTS", "CUDA_LINKOPTS", "LINKOPTS")

cc_library(
    name = "libtorch",
    hdrs = glob(["include/**"]),
    defines = ["USE_DISTRIBUTED"],
    includes = [
        "include",
        "include/torch/csrc/api/include",
    ],
    linkopts = LINKOPTS,
    visibility = ["@traind//worker:__subpackages__"],
)

# The CUDA runtime that this LibTorch uses: a process must hold only one.
cc_library(
    name = "cudart",
    linkopts = CUDART_LINKOPTS,
    visibility = ["@traind//kernels/cuda:__pkg__"],
    deps = ["@cuda//:headers"],
)

cc_library(
    name = "cuda",
    defines = ["USE_C10D_NCCL"],
    linkopts = CUDA_LINKOPTS,
    visibility = ["@traind//worker:__subpackages__"],
    deps = [
        ":cudart",
        ":libtorch",
    ],
)
