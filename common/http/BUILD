load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = [
        "certificates.h",
        "client.h",
    ],
    deps = [
        "//common/base:status",
        "//common/fs:file",
        "@packages//:curl",
    ],
)

cc_library(
    name = "json",
    hdrs = ["json.h"],
    deps = ["@packages//:absl"],
)
