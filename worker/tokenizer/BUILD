load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "tokenizer",
    srcs = [
        "added_tokens.cc",
        "bpe.cc",
        "characters.h",
        "model_tokenizer.cc",
        "normalizer.cc",
        "pattern.cc",
        "special_tokens.cc",
        "special_tokens.h",
        "token_id.h",
        "tokenizer.cc",
    ],
    hdrs = [
        "added_tokens.h",
        "bpe.h",
        "edits.h",
        "model_tokenizer.h",
        "normalizer.h",
        "pattern.h",
        "tokenizer.h",
    ],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "//common/fs:git_lfs",
        "//common/spec",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
        "//worker/s3:inputs",
        "@packages//:pcre2",
        "@packages//:utf8proc",
    ],
)

traind_test(
    name = "tokenizer_test",
    srcs = [
        "model_tokenizer_test.cc",
        "tokenizer_test.cc",
    ],
    data = [":testdata"],
    deps = [
        ":tokenizer",
        "//common/testing:test_util",
        "//worker/hub:json_file",
    ],
)

filegroup(
    name = "testdata",
    srcs = glob(["testdata/*"]),
)
