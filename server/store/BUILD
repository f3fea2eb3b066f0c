load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = [
    "//bench:__pkg__",
    "//server:__subpackages__",
])

cc_library(
    name = "database",
    srcs = ["database.cc"],
    hdrs = ["database.h"],
    deps = [
        "//common/base:status",
        "//common/fs:file",
        "@packages//:sqlite",
    ],
)

cc_library(
    name = "store",
    srcs = [
        "job_record.cc",
        "job_search.cc",
        "job_store.cc",
        "label_index.cc",
        "schema.cc",
        "users.cc",
    ],
    hdrs = [
        "job_record.h",
        "job_store.h",
        "label_index.h",
        "schema.h",
        "users.h",
    ],
    deps = [
        ":database",
        "//common/base:sha256",
        "//common/base:status",
        "//common/fs:file",
        "//common/job:job_state",
        "//common/net:endpoint",
        "//common/spec",
        "//proto:store",
    ],
)

traind_test(
    name = "job_store_test",
    srcs = ["job_store_test.cc"],
    deps = [
        ":database",
        ":store",
        "//common/testing:test_util",
    ],
)
