load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

genrule(
    name = "install",
    srcs = ["//:binaries"],
    outs = [
        "bin/trainctl",
        "bin/traind",
        "bin/traind-worker",
    ],
    cmd = "cp $(SRCS) $(RULEDIR)/bin",
)

cc_library(
    name = "system_test",
    testonly = True,
    srcs = ["system_test.cc"],
    hdrs = ["system_test.h"],
    copts = ["-O0"],
    data = [
        ":install",
        "//examples",
    ],
    deps = [
        "//common:process",
        "//common:test_util",
        "//worker/hub:json_file",
    ],
)

traind_test(
    name = "errors_test",
    size = "medium",
    srcs = ["errors_test.cc"],
    deps = [":system_test"],
)

traind_test(
    name = "training_test",
    size = "large",
    srcs = ["training_test.cc"],
    data = ["//worker/tokenizer:testdata"],
    deps = [":system_test"],
)

traind_test(
    name = "optimizers_test",
    size = "large",
    srcs = ["optimizers_test.cc"],
    deps = [
        ":system_test",
        "//common/spec",
    ],
)

traind_test(
    name = "service_test",
    size = "medium",
    srcs = ["service_test.cc"],
    deps = [
        ":system_test",
        "//client",
        "//client:local_coordinator",
        "//common:rpc",
    ],
)
