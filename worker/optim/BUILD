load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "schedule",
    srcs = ["schedule.cc"],
    hdrs = ["schedule.h"],
    deps = ["//common/spec"],
)

cc_library(
    name = "state_store",
    srcs = ["state_store.cc"],
    hdrs = ["state_store.h"],
    deps = [
        "//common/base:status",
        "//worker/device",
        "//worker/device:memory",
        "@libtorch",
    ],
)

cc_library(
    name = "optimizer",
    srcs = [
        "block_sums.cc",
        "optimizer.cc",
        "trust_ratio.cc",
        "update_rule.cc",
    ],
    hdrs = [
        "block_sums.h",
        "optimizer.h",
        "percentile_clipping.h",
        "trust_ratio.h",
        "update_rule.h",
    ],
    deps = [
        ":state_store",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:file",
        "//common/spec",
        "//kernels:interface",
        "//proto:spec",
        "//worker/device",
        "//worker/device:memory",
        "//worker/dist:process_group",
        "//worker/model:parameters",
        "@libtorch",
    ],
)

cc_library(
    name = "state_file",
    srcs = ["state_file.cc"],
    hdrs = ["state_file.h"],
    implementation_deps = [
        "//common/fs:disk",
        "//common/fs:folders",
    ],
    deps = [
        ":optimizer",
        "//common/base:status",
        "//common/fs:file",
        "//proto:checkpoint",
    ],
)

cc_library(
    name = "test_rig",
    testonly = True,
    srcs = ["test_rig.cc"],
    hdrs = ["test_rig.h"],
    copts = ["-O0"],
    deps = [
        ":optimizer",
        "//common/spec",
        "//common/testing:test_util",
        "//worker/model:weight_store",
    ],
)

traind_test(
    name = "optimizer_test",
    size = "medium",
    srcs = [
        "placement_test.cc",
        "rules_test.cc",
        "state_file_test.cc",
    ],
    data = glob(["testdata/**"]),
    deps = [
        ":state_file",
        ":test_rig",
        "//proto:checkpoint",
        "//worker/hub:json_file",
    ],
)

traind_test(
    name = "state_store_test",
    srcs = ["state_store_test.cc"],
    deps = [
        ":state_store",
        "//common/testing:test_util",
    ],
)

traind_test(
    name = "schedule_test",
    srcs = ["schedule_test.cc"],
    deps = [":schedule"],
)
