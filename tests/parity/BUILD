load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "probe",
    srcs = ["probe.cc"],
    copts = ["-O0"],
    deps = [
        "//worker/model:decoder",
        "//worker/model:model_source",
        "//worker/model:test_util",
        "//worker/model:weights",
    ],
)
