load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "push",
    srcs = [
        "commit.cc",
        "commit.h",
        "hub_api.cc",
        "hub_api.h",
        "lfs_upload.cc",
        "lfs_upload.h",
        "local_file.cc",
        "push_command.cc",
        "selection.cc",
    ],
    hdrs = [
        "local_file.h",
        "push_command.h",
        "selection.h",
    ],
    copts = ["-O1"],
    deps = [
        "//common/base:byte_progress",
        "//common/base:sha256",
        "//common/base:text",
        "//common/cli:push_arguments",
        "//common/fs:data_files",
        "//common/fs:folders",
        "//common/fs:git_lfs",
        "//common/http:client",
        "//common/http:json",
        "//common/job:manifest",
        "//common/spec",
        "//common/spec:location",
        "//worker/export:model_card",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
        "//worker/job:named_model",
        "@packages//:crypto",
    ],
)
