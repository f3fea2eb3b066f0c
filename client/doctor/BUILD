load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

cc_library(
    name = "doctor",
    srcs = [
        "check.cc",
        "doctor.cc",
        "host.cc",
        "report.cc",
        "tiny_job.cc",
    ],
    hdrs = [
        "check.h",
        "doctor.h",
        "host.h",
        "report.h",
        "tiny_job.h",
    ],
    # It only waits for other processes.
    copts = ["-O0"],
    visibility = ["//client:__pkg__"],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "//common/base:version",
        "//common/fs:file",
        "//common/fs:folders",
        "//common/system:hardware",
        "//common/system:interrupts",
        "//common/system:process",
    ],
)

traind_test(
    name = "tiny_job_test",
    srcs = ["tiny_job_test.cc"],
    deps = [
        ":doctor",
        "//common/testing:test_util",
    ],
)
