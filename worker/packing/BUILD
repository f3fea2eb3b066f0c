load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "packing",
    srcs = [
        "planner.cc",
        "profile.cc",
        "rows.cc",
    ],
    hdrs = [
        "planner.h",
        "profile.h",
        "rows.h",
    ],
    deps = ["//worker/data:permutation"],
)

traind_test(
    name = "packing_test",
    srcs = ["packing_test.cc"],
    data = glob(["testdata/*"]),
    deps = [
        ":packing",
        "//common/testing:test_util",
        "//worker/hub:json_file",
    ],
)
