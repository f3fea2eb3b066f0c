load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "templates",
    srcs = [
        "affix_form.cc",
        "built_in.cc",
        "built_in.h",
        "call_ids.h",
        "chat_renderer.cc",
        "chat_renderer.h",
        "chat_template.cc",
        "form_encoder.cc",
        "form_encoder.h",
        "jinja_encoder.cc",
        "jinja_encoder.h",
        "jinja_text.cc",
        "jinja_text.h",
        "llama_form.cc",
        "markers.h",
        "messages.cc",
        "mistral_form.cc",
        "qwen_form.cc",
        "sample_chats.h",
        "stray_markers.cc",
        "turn_layout.cc",
        "turn_layout.h",
    ],
    hdrs = [
        "chat_encoder.h",
        "chat_template.h",
        "form.h",
        "messages.h",
        "stray_markers.h",
    ],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "//common/spec",
        "//proto:spec",
        "//worker/data/formats",
        "//worker/hub:json_file",
        "//worker/jinja",
        "//worker/s3:inputs",
        "//worker/tokenizer",
    ],
)

traind_test(
    name = "templates_test",
    srcs = [
        "jinja_encoder_test.cc",
        "templates_test.cc",
    ],
    data = glob(["testdata/*"]) + ["//worker/tokenizer:testdata"],
    deps = [
        ":templates",
        "//common/spec",
        "//common/testing:test_util",
        "//worker/data/formats",
        "//worker/hub:json_file",
    ],
)
