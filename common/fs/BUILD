load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "disk",
    srcs = ["disk.cc"],
    hdrs = ["disk.h"],
    deps = ["//common/base:status"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    implementation_deps = [":disk"],
    deps = ["//common/base:status"],
)

cc_library(
    name = "shared_cache",
    srcs = ["shared_cache.cc"],
    hdrs = ["shared_cache.h"],
    implementation_deps = [":disk"],
    deps = [":file"],
)

cc_library(
    name = "git_lfs",
    hdrs = ["git_lfs.h"],
    deps = [
        ":file",
        "//common/base:status",
    ],
)

cc_library(
    name = "folders",
    srcs = ["folders.cc"],
    hdrs = ["folders.h"],
    implementation_deps = [":disk"],
    deps = [
        ":file",
        "//common/base:status",
        "//common/base:text",
    ],
)

cc_library(
    name = "data_files",
    srcs = [
        "data_files.cc",
        "data_names.cc",
    ],
    hdrs = [
        "beside_the_data.h",
        "data_files.h",
        "data_names.h",
    ],
    implementation_deps = [":disk"],
    deps = [
        ":file",
        "//common/base:status",
        "//common/base:text",
    ],
)

traind_test(
    name = "fs_test",
    srcs = [
        "disk_test.cc",
        "file_test.cc",
        "shared_cache_test.cc",
    ],
    deps = [
        ":disk",
        ":file",
        ":folders",
        ":shared_cache",
        "//common/testing:test_util",
    ],
)
