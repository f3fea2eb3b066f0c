load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//worker/data:__pkg__"])

cc_library(
    name = "formats",
    srcs = [
        "encoding.cc",
        "files.cc",
        "indexed_tokens.cc",
        "json_values.cc",
        "json_values.h",
        "lines.h",
        "plain_text.cc",
        "plain_text.h",
        "shapes.cc",
        "shapes.h",
        "table.cc",
        "table.h",
    ],
    hdrs = [
        "encoding.h",
        "files.h",
        "indexed_tokens.h",
        "record.h",
    ],
    deps = [
        "//common:file",
        "//common:status",
        "//proto:spec",
        "@packages//:iconv",
        "@packages//:simdjson",
    ],
)

traind_test(
    name = "formats_test",
    srcs = [
        "indexed_tokens_test.cc",
        "records_test.cc",
    ],
    deps = [
        ":formats",
        "//common:test_util",
        "//worker/hub:json_file",
    ],
)
