load("@rules_cc//cc:defs.bzl", "cc_library")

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
