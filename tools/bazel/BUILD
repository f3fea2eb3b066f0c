load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

constraint_setting(name = "flavor")

# No platform has this, so a target that asks for it is skipped. Loading
# @platforms//:incompatible would download rules_license.
constraint_value(
    name = "cuda_flavor",
    constraint_setting = ":flavor",
    visibility = ["//visibility:public"],
)

config_setting(
    name = "sanitizer",
    define_values = {"sanitizer": "on"},
    visibility = ["//visibility:public"],
)

# No platform has this either. LibTorch asks for it under a sanitizer, so Bazel skips every test
# that depends on LibTorch.
constraint_value(
    name = "no_sanitizer",
    constraint_setting = ":flavor",
    visibility = ["//visibility:public"],
)

# Must fail to build, which shows that Bazel tracks the project's headers.
cc_library(
    name = "undeclared_header",
    srcs = ["undeclared_header.cc"],
    tags = ["manual"],
)

cc_library(
    name = "skip_library_headers",
    srcs = ["skip_library_headers.cc"],
    copts = ["-O0"],
    tags = ["manual"],
    deps = ["@clang_headers"],
    alwayslink = True,
)

cc_binary(
    name = "tidy_plugin",
    linkshared = True,
    tags = ["manual"],
    visibility = ["//visibility:public"],
    deps = [":skip_library_headers"],
)

# Must fail to pass clang-tidy, which shows that the plugin hides none of the project's code.
cc_library(
    name = "untidy",
    srcs = [
        "untidy.cc",
        "untidy.h",
    ],
    tags = ["manual"],
)
