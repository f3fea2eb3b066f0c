load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "jinja",
    srcs = [
        "arguments.h",
        "builtins.h",
        "expression_parser.cc",
        "expression_parser.h",
        "filters.cc",
        "inputs.cc",
        "interpreter.cc",
        "interpreter.h",
        "json.cc",
        "lexer.cc",
        "lexer.h",
        "loop.h",
        "methods.cc",
        "operators.cc",
        "operators.h",
        "printing.cc",
        "printing.h",
        "sequence_filters.cc",
        "statement_parser.cc",
        "strings.cc",
        "syntax.h",
        "template.cc",
        "text_builder.cc",
        "value.cc",
    ],
    hdrs = [
        "context.h",
        "inputs.h",
        "json.h",
        "strings.h",
        "template.h",
        "text_builder.h",
        "value.h",
    ],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "@packages//:simdjson",
        "@packages//:utf8proc",
    ],
)

traind_test(
    name = "template_test",
    srcs = ["template_test.cc"],
    data = glob(["testdata/*"]),
    deps = [
        ":jinja",
        "//common/base:text",
        "//common/testing:test_util",
        "//worker/hub:json_file",
    ],
)
