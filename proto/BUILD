load("//tools/bazel:rules.bzl", "proto_cc_library")

package(default_visibility = ["//visibility:public"])

proto_cc_library(
    name = "spec",
    src = "traind/v1/spec.proto",
)

proto_cc_library(
    name = "error_details",
    src = "traind/v1/error_details.proto",
)

proto_cc_library(
    name = "kubernetes",
    src = "traind/v1/kubernetes.proto",
)

proto_cc_library(
    name = "slurm",
    src = "traind/v1/slurm.proto",
)

proto_cc_library(
    name = "tensorboard",
    src = "traind/v1/tensorboard.proto",
)

proto_cc_library(
    name = "checkpoint",
    src = "traind/v1/checkpoint.proto",
    imports = [
        "traind/v1/job.proto",
        "traind/v1/spec.proto",
    ],
    deps = [":job"],
)

proto_cc_library(
    name = "upload",
    src = "traind/v1/upload.proto",
    imports = ["traind/v1/spec.proto"],
    deps = [":spec"],
)

proto_cc_library(
    name = "store",
    src = "traind/v1/store.proto",
    imports = [
        "traind/v1/job.proto",
        "traind/v1/spec.proto",
        "traind/v1/worker_service.proto",
    ],
    deps = [":worker_service"],
)

proto_cc_library(
    name = "job",
    src = "traind/v1/job.proto",
    imports = ["traind/v1/spec.proto"],
    deps = [":spec"],
)

[
    proto_cc_library(
        name = service + ("_grpc" if grpc else ""),
        src = "traind/v1/%s.proto" % service,
        grpc = grpc,
        imports = [
            "traind/v1/job.proto",
            "traind/v1/spec.proto",
        ],
        deps = [service if grpc else "job"],
    )
    for service in [
        "job_service",
        "worker_service",
    ]
    for grpc in [
        False,
        True,
    ]
]
