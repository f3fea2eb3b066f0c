load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "gloo_headers",
    hdrs = glob(["gloo_headers/**"]),
    includes = ["gloo_headers"],
    visibility = ["//visibility:private"],
)

cc_library(
    name = "process_group",
    srcs = [
        "gloo_reduce_scatter.cc",
        "gloo_reduce_scatter.h",
        "process_group.cc",
    ],
    hdrs = ["process_group.h"],
    local_defines = ["USE_C10D_GLOO"],
    deps = [
        ":collective_counter",
        ":collective_error",
        ":gloo_headers",
        ":nccl_backend",
        ":network_interface",
        ":progress_counters",
        "//common/base:status",
        "//common/fs:file",
        "//worker/device:memory",
        "@libtorch",
    ],
)

cc_library(
    name = "test_ranks",
    testonly = True,
    hdrs = ["test_ranks.h"],
    deps = [
        ":process_group",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "process_group_test",
    srcs = ["process_group_test.cc"],
    deps = [":test_ranks"],
)

cc_library(
    name = "nccl_backend",
    srcs = select({
        "//:cuda": ["nccl_backend.cc"],
        "//conditions:default": ["no_nccl.cc"],
    }),
    hdrs = ["nccl_backend.h"],
    implementation_deps = select({
        "//:cuda": ["@libtorch//:cuda"],
        "//conditions:default": [],
    }),
    deps = ["@libtorch"],
)

cc_library(
    name = "collective_counter",
    srcs = ["collective_counter.cc"],
    hdrs = ["collective_counter.h"],
    deps = [
        ":progress_counters",
        "@libtorch",
        "@packages//:absl",
    ],
)

cc_library(
    name = "network_interface",
    srcs = ["network_interface.cc"],
    hdrs = ["network_interface.h"],
)

traind_test(
    name = "network_interface_test",
    srcs = ["network_interface_test.cc"],
    deps = [":network_interface"],
)

cc_library(
    name = "progress_counters",
    hdrs = ["progress_counters.h"],
)

cc_library(
    name = "collective_error",
    srcs = ["collective_error.cc"],
    hdrs = ["collective_error.h"],
    deps = ["//common/base:status"],
)

traind_test(
    name = "collective_error_test",
    srcs = ["collective_error_test.cc"],
    deps = [
        ":collective_error",
        "//common/testing:test_util",
    ],
)
