load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

config_setting(
    name = "without_sdk",
    define_values = {"s3": "off"},
)

cc_library(
    name = "bucket",
    srcs = ["transfer.cc"] + select({
        ":without_sdk": ["no_aws.cc"],
        "//conditions:default": [
            "aws_bucket.cc",
            "aws_clients.cc",
            "aws_clients.h",
        ],
    }),
    hdrs = [
        "bucket.h",
        "transfer.h",
    ],
    copts = ["-O1"],
    deps = [
        "//common/base:byte_progress",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:data_files",
        "//common/fs:file",
        "//common/http:client",
        "//worker/dist:progress_counters",
    ] + select({
        ":without_sdk": [],
        "//conditions:default": ["@packages//:aws_s3"],
    }),
)

cc_library(
    name = "inputs",
    srcs = [
        "inputs.cc",
        "pins.cc",
        "selection.cc",
    ],
    hdrs = [
        "inputs.h",
        "pins.h",
        "selection.h",
    ],
    copts = ["-O1"],
    deps = [
        ":bucket",
        "//common/base:sha256",
        "//common/fs:folders",
        "//common/fs:shared_cache",
        "//common/job:output_folder",
        "//common/job:path_rules",
        "//common/spec",
        "//common/spec:s3_url",
        "//proto:checkpoint",
    ],
)

cc_library(
    name = "fake_bucket",
    testonly = True,
    srcs = ["fake_bucket.cc"],
    copts = ["-O0"],
    deps = [
        ":bucket",
        "//common/base:sha256",
    ],
    alwayslink = True,
)
