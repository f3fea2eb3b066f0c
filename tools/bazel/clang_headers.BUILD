load("@rules_cc//cc:defs.bzl", "cc_library")

# Is empty unless tools/bazelw is called with --config=tidy.
cc_library(
    name = "clang_headers",
    hdrs = glob(
        ["include/**"],
        allow_empty = True,
    ),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
