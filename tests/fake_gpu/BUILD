load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(
    default_testonly = True,
    default_visibility = [
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
)

# The CUDA flavour still builds the tests, as it is the one that is linted.
SKIP_WITH_CUDA = select({
    "//:cuda": ["skip_with_cuda.cc"],
    "//conditions:default": [],
})

cc_library(
    name = "trace",
    srcs = ["trace.cc"],
    hdrs = [
        "settings.h",
        "trace.h",
    ],
    deps = ["//common/fs:file"],
)

# It defines OpenGpu and MakeNcclBackend, and comes before the libraries that it
# depends on. So the linker leaves their definitions in their archives.
cc_library(
    name = "fake_gpu",
    srcs = [
        "device.cc",
        "flash_attention.cc",
        "memory.cc",
        "nccl.cc",
        "pager.cc",
        "pager.h",
        "products.cc",
        "runtime.cc",
        "runtime.h",
        "stream.cc",
        "tensors.cc",
        "tensors.h",
    ],
    hdrs = [
        "memory.h",
        "stream.h",
    ],
    copts = ["-O0"],
    deps = [
        ":trace",
        "//kernels:mirrors",
        "//kernels:reference",
        "//worker/device",
        "//worker/dist:nccl_backend",
    ],
    alwayslink = True,
)

traind_test(
    name = "fake_gpu_test",
    srcs = [
        "device_test.cc",
        "nccl_test.cc",
    ] + SKIP_WITH_CUDA,
    deps = [
        ":fake_gpu",
        "//common/testing:test_util",
        "//worker/device:memory",
        "//worker/dist:progress_counters",
        "//worker/dist:test_ranks",
    ],
)

cc_binary(
    name = "traind-worker",
    deps = [
        ":fake_gpu",
        "//worker:main",
    ],
)

genrule(
    name = "install",
    srcs = [
        ":traind-worker",
        "//tests:bin/trainctl",
        "//tests:bin/traind",
    ],
    outs = [
        "bin/trainctl",
        "bin/traind",
        "bin/traind-worker",
    ],
    cmd = "cp $(SRCS) $(RULEDIR)/bin",
)

traind_test(
    name = "jobs_test",
    size = "large",
    srcs = ["jobs_test.cc"] + SKIP_WITH_CUDA,
    data = [
        ":install",
        "//tests:objectives_data",
    ],
    deps = [
        ":trace",
        "//tests:fake_driver_variables",
        "//tests:system_test",
    ],
)
