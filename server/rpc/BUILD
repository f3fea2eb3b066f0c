load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "rpc_server",
    srcs = [
        "job_service.cc",
        "rpc_server.cc",
        "services.h",
        "worker_service.cc",
    ],
    hdrs = [
        "rpc_server.h",
    ],
    deps = [
        "//common/base:status",
        "//common/job:job_state",
        "//common/net:rpc",
        "//common/system:hardware",
        "//proto:job_service_grpc",
        "//proto:worker_service_grpc",
        "//server/access:public_view",
        "//server/files",
        "//server/scheduler",
        "//server/scheduler:backend",
        "//server/store",
        "@packages//:grpc_reflection",
    ],
)
