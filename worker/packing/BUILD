load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//tests:__pkg__", "//worker:__subpackages__"])

cc_library(
    name = "packing",
    deps = ["//worker/data:permutation"],
    srcs = ["planner.cc", "profile.cc", "rows.cc"],
    hdrs = ["planner.h", "profile.h", "rows.h"],
)

traind_test(
    name = "packing_test",
    srcs = ["packing_test.cc"],
    deps = [":packing", "//common:test_util", "//worker/hub:json_file"],
    data = glob(["testdata/*"]),
)
