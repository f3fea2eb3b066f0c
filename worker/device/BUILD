load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "CUDA_ONLY", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "device",
    srcs = [
        "attention.cc",
        "cpu.cc",
        "device.cc",
        "device_traits.cc",
        "file_pager.cc",
        "file_pager.h",
        "gemm.cc",
        "gemm_rate.cc",
        "torch_attention.cc",
    ] + select({
        "//:cuda": [
            "gpu.cc",
            "gpu_pager.cc",
            "gpu_pager.h",
        ],
        "//conditions:default": ["no_gpu.cc"],
    }),
    hdrs = [
        "attention.h",
        "device.h",
        "device_traits.h",
        "gemm.h",
        "gemm_rate.h",
        "pager.h",
        "phase_clock.h",
        "tensor_views.h",
    ],
    implementation_deps = select({
        "//:cuda": [
            "//kernels/cuda",
            "@libtorch//:cuda",
        ],
        "//conditions:default": [],
    }),
    deps = [
        ":memory",
        ":torch_threads",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:file",
        "//kernels:interface",
        "//kernels/cpu",
        "//proto:job",
        "@libtorch",
    ],
)

cc_library(
    name = "torch_threads",
    srcs = ["torch_threads.cc"],
    hdrs = ["torch_threads.h"],
    copts = ["-fopenmp"],
    # Clang's OpenMP calls would need another runtime than LibTorch's.
    features = ["gcc"],
    deps = [
        "//kernels/cpu",
        "@libtorch",
    ],
)

# For the tests on a stub of the CUDA runtime.
exports_files(
    [
        "gpu_pager.cc",
        "gpu_pager.h",
    ],
    visibility = ["//worker/device/stub_cuda:__pkg__"],
)

cc_library(
    name = "memory",
    srcs = ["memory.cc"],
    hdrs = ["memory.h"],
    deps = ["@libtorch"],
)

traind_test(
    name = "cuda_link_test",
    srcs = ["cuda_link_test.cc"],
    target_compatible_with = CUDA_ONLY,
    deps = [":device"],
)
