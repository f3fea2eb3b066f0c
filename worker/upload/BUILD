load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "upload",
    srcs = [
        "checkpoint_fetch.cc",
        "checkpoint_fetch.h",
        "checkpoint_sender.cc",
        "checkpoint_sender.h",
        "claim.cc",
        "claim.h",
        "prefix.cc",
        "prefix.h",
        "result_sender.cc",
        "result_sender.h",
        "upload.cc",
    ],
    hdrs = ["upload.h"],
    copts = ["-O1"],
    implementation_deps = ["//common/job:checkpoint_sizes"],
    deps = [
        "//common/base:proto_json",
        "//common/base:text",
        "//common/fs:disk",
        "//common/fs:folders",
        "//common/job:manifest",
        "//common/job:spec_changes",
        "//common/spec",
        "//common/spec:s3_url",
        "//proto:upload",
        "//proto:worker_service",
        "//worker/hub:model_files",
        "//worker/push",
        "//worker/s3:bucket",
    ],
)
