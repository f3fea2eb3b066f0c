load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "kubernetes",
    srcs = [
        "api.cc",
        "https_watch.cc",
        "https_watch.h",
        "job_tracker.cc",
        "launcher.cc",
        "manifests.cc",
        "mirror.cc",
        "pod_status.cc",
        "settings.cc",
    ],
    hdrs = [
        "api.h",
        "job_tracker.h",
        "launcher.h",
        "manifests.h",
        "mirror.h",
        "pod_status.h",
        "settings.h",
    ],
    copts = ["-O1"],
    deps = [
        "//common/base:escape",
        "//common/base:proto_json",
        "//common/base:text",
        "//common/http:json",
        "//common/spec",
        "//common/system:memory_kills",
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
    srcs = [
        "kubernetes_test.cc",
        "mirror_test.cc",
    ],
    deps = [
        ":fake_cluster",
        ":kubernetes",
        "//common/testing:test_util",
    ],
)
