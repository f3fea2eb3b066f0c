load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "kubernetes",
    srcs = [
        "api.cc",
        "job_tracker.cc",
        "launcher.cc",
        "manifests.cc",
        "pod_status.cc",
        "settings.cc",
    ],
    hdrs = [
        "api.h",
        "job_tracker.h",
        "launcher.h",
        "manifests.h",
        "pod_status.h",
        "settings.h",
    ],
    copts = ["-O1"],
    deps = [
        "//common/base:proto_json",
        "//common/base:text",
        "//common/http:json",
        "//common/spec",
        "//proto:kubernetes",
        "//server/files:state_folder",
        "//server/launch:launcher",
        "//server/launch:setting_checks",
        "@packages//:absl",
        "@packages//:curl",
    ],
)

cc_library(
    name = "fake_cluster",
    testonly = True,
    hdrs = ["fake_cluster.h"],
    deps = [":kubernetes"],
)

traind_test(
    name = "kubernetes_test",
    srcs = ["kubernetes_test.cc"],
    deps = [
        ":kubernetes",
        "//common/testing:test_util",
    ],
)
