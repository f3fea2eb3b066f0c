load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker/data:__subpackages__"])

cc_library(
    name = "layout",
    srcs = [
        "file_choice.cc",
        "saved_dataset.cc",
        "saved_dataset.h",
        "splits.cc",
        "splits.h",
        "subsets.cc",
        "subsets.h",
    ],
    hdrs = ["file_choice.h"],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "//common/fs:data_files",
        "//common/fs:file",
        "//common/fs:git_lfs",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
        "@packages//:yaml_cpp",
    ],
)
