load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

# --config=tsan links this into every test.
cc_library(
    name = "abseil_mutex",
    srcs = ["abseil_mutex.cc"],
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = ["@packages//:absl"],
    alwayslink = True,
)

# Each of these passes only under its sanitizer, so only tools/sanitize.sh runs them.
[
    traind_test(
        name = name,
        srcs = [name + ".cc"],
        tags = ["manual"],
        deps = ["@packages//:absl"],
    )
    for name in [
        "asan_test",
        "tsan_test",
    ]
]
