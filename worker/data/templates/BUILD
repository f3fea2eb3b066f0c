load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//tests/fuzz:__pkg__",
    "//worker:__subpackages__",
])

cc_library(
    name = "templates",
    srcs = [
        "affix_form.cc",
        "chat_template.cc",
        "jinja_text.cc",
        "jinja_text.h",
        "llama_form.cc",
        "mistral_form.cc",
        "qwen_form.cc",
        "recognition.cc",
    ],
    hdrs = [
        "chat_template.h",
        "form.h",
        "recognition.h",
    ],
    deps = [
        "//common/base:status",
        "//common/spec",
        "//proto:spec",
        "//worker/data/formats",
        "//worker/tokenizer",
    ],
)

traind_test(
    name = "templates_test",
    srcs = ["templates_test.cc"],
    data = glob(["testdata/*"]) + ["//worker/tokenizer:testdata"],
    deps = [
        ":templates",
        "//common/spec",
        "//common/testing:test_util",
        "//worker/data/formats",
        "//worker/hub:json_file",
    ],
)
