load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "rpc_server",
    srcs = [
        "rpc_server.cc",
        "services.cc",
    ],
    hdrs = [
        "rpc_server.h",
        "services.h",
    ],
    deps = [
        "//common:job_state",
        "//common:rpc",
        "//common:status",
        "//proto:job_service_grpc",
        "//proto:worker_service_grpc",
        "//server/scheduler",
        "//server/store:job_store",
        "@packages//:grpc_reflection",
    ],
)
