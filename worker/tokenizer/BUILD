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
        "bpe.cc",
        "model_tokenizer.cc",
        "normalizer.cc",
        "pattern.cc",
        "token_id.h",
        "tokenizer.cc",
    ],
    hdrs = [
        "bpe.h",
        "model_tokenizer.h",
        "normalizer.h",
        "pattern.h",
        "tokenizer.h",
    ],
    deps = [
        "//common/base:status",
        "//common/spec",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
        "@packages//:pcre2",
        "@packages//:utf8proc",
    ],
)

traind_test(
    name = "tokenizer_test",
    srcs = ["tokenizer_test.cc"],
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
