load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "example",
    hdrs = ["example.h"],
)

cc_library(
    name = "permutation",
    hdrs = ["permutation.h"],
)

cc_library(
    name = "data",
    srcs = [
        "chat_template.cc",
        "dataset.cc",
        "records.cc",
        "shard.cc",
        "shard_cache.cc",
        "source.cc",
    ],
    hdrs = [
        "blend.h",
        "chat_template.h",
        "dataset.h",
        "records.h",
        "shard.h",
        "shard_cache.h",
        "source.h",
    ],
    deps = [
        ":example",
        ":permutation",
        "//common:file",
        "//common:status",
        "//common:text",
        "//proto:spec",
        "//worker/hub:model_files",
        "//worker/tokenizer",
        "@packages//:simdjson",
        "@packages//:xxhash",
    ],
)

traind_test(
    name = "data_test",
    srcs = [
        "dataset_test.cc",
        "records_test.cc",
        "shard_test.cc",
    ],
    data = ["//worker/tokenizer:testdata"],
    deps = [
        ":data",
        "//common:test_util",
        "//common/spec",
    ],
)
