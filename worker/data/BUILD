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
        "dataset.cc",
        "earlier_data.cc",
        "file_digest.cc",
        "inheritance.cc",
        "mix.cc",
        "overlap.cc",
        "preference_encoder.cc",
        "preference_encoder.h",
        "prompt_file.cc",
        "record_encoder.cc",
        "record_encoder.h",
        "selection.cc",
        "shard.cc",
        "shard_builder.cc",
        "shard_builder.h",
        "shard_cache.cc",
        "shard_notes.cc",
        "source.cc",
        "source_files.cc",
        "source_list.cc",
        "token_shard_builder.cc",
    ],
    hdrs = [
        "blend.h",
        "dataset.h",
        "earlier_data.h",
        "file_digest.h",
        "inheritance.h",
        "mix.h",
        "overlap.h",
        "pool.h",
        "prompt_file.h",
        "selection.h",
        "shard.h",
        "shard_cache.h",
        "shard_notes.h",
        "source.h",
        "source_files.h",
        "source_list.h",
    ],
    implementation_deps = [
        "//common/fs:disk",
        "//common/job:kept_inputs",
    ],
    deps = [
        ":example",
        ":permutation",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:file",
        "//common/fs:git_lfs",
        "//common/job:ancestor",
        "//common/spec",
        "//common/system:hardware",
        "//proto:checkpoint",
        "//proto:spec",
        "//worker/data/formats",
        "//worker/data/layout",
        "//worker/data/templates",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
        "//worker/s3:inputs",
        "//worker/tokenizer",
        "@packages//:xxhash",
    ],
)

traind_test(
    name = "data_test",
    srcs = [
        "dataset_test.cc",
        "fetched_source_test.cc",
        "hub_source_test.cc",
        "mix_test.cc",
        "pool_test.cc",
        "record_shard_test.cc",
        "replay_test.cc",
        "shard_test.cc",
        "source_encoding_test.cc",
        "source_files_test.cc",
    ],
    data = [
        "//worker/data/formats:testdata",
        "//worker/tokenizer:testdata",
    ],
    deps = [
        ":data",
        "//common/fs:folders",
        "//common/spec",
        "//common/testing:test_util",
        "//worker/hub:fake_fetcher",
        "//worker/hub:fake_hub",
        "//worker/hub:json_file",
        "@packages//:zstd",
    ],
)
