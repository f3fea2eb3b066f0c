load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "optimizer_step",
    srcs = ["optimizer_step.cc"],
    copts = ["-O0"],
    deps = [
        "//common/spec",
        "//worker/optim:optimizer",
    ],
)

cc_binary(
    name = "dense_planning",
    srcs = ["dense_planning.cc"],
    deps = [
        "//worker/packing",
        "@packages//:absl",
    ],
)

cc_binary(
    name = "service",
    srcs = ["service.cc"],
    copts = ["-O0"],
    deps = [
        "//client",
        "//client:local_coordinator",
        "//common/spec",
        "//server/store",
    ],
)

cc_binary(
    name = "crowded_service",
    srcs = ["crowded_service.cc"],
    copts = ["-O0"],
    deps = [
        "//client",
        "//client:local_coordinator",
        "//common/spec",
        "//proto:worker_service_grpc",
        "//server/store",
    ],
)

cc_binary(
    name = "product_seconds",
    srcs = ["product_seconds.cc"],
    copts = ["-O0"],
    deps = [
        "//worker/device",
        "//worker/device:memory",
        "@packages//:absl",
    ],
)
