load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//tests/fuzz:__pkg__",
    "//worker/data:__subpackages__",
    "//worker/job:__pkg__",
])

filegroup(
    name = "testdata",
    srcs = glob(["testdata/*"]),
)

config_setting(
    name = "without_parquet",
    define_values = {"parquet": "off"},
)

cc_library(
    name = "formats",
    srcs = [
        "arrow_file.h",
        "compression.cc",
        "conversations.cc",
        "conversations.h",
        "encoding.cc",
        "fields.cc",
        "fields.h",
        "files.cc",
        "indexed_tokens.cc",
        "json_values.cc",
        "json_values.h",
        "keys.cc",
        "keys.h",
        "lines.h",
        "options.cc",
        "options.h",
        "parquet.h",
        "plain_text.cc",
        "plain_text.h",
        "preferences.cc",
        "preferences.h",
        "python_literal.cc",
        "python_literal.h",
        "row_templates.cc",
        "row_templates.h",
        "scratch_file.cc",
        "shapes.cc",
        "shapes.h",
        "table.cc",
        "table.h",
        "token_rows.cc",
        "token_rows.h",
        "turns.cc",
        "turns.h",
    ] + select({
        ":without_parquet": ["no_parquet.cc"],
        "//conditions:default": [
            "arrow_file.cc",
            "arrow_rows.cc",
            "arrow_rows.h",
            "parquet.cc",
        ],
    }),
    hdrs = [
        "compression.h",
        "encoding.h",
        "files.h",
        "indexed_tokens.h",
        "json_string.h",
        "record.h",
        "scratch_file.h",
    ],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "//common/fs:data_files",
        "//common/fs:file",
        "//common/spec",
        "//proto:spec",
        "//worker/jinja",
        "@packages//:iconv",
        "@packages//:simdjson",
        "@packages//:zlib",
        "@packages//:zstd",
    ] + select({
        ":without_parquet": [],
        "//conditions:default": ["@packages//:parquet"],
    }),
)

traind_test(
    name = "formats_test",
    srcs = [
        "arrow_test.cc",
        "compression_test.cc",
        "indexed_tokens_test.cc",
        "preferences_test.cc",
        "records_test.cc",
        "shapes_test.cc",
    ],
    data = [":testdata"],
    deps = [
        ":formats",
        "//common/testing:test_util",
        "//worker/hub:json_file",
    ],
)
