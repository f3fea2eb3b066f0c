load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//tests:__pkg__", "//worker:__subpackages__"])

cc_library(
    name = "job_inputs",
    deps = ["//common:status", "//proto:spec", "//worker/data", "//worker/model:model_source", "//worker/packing"],
    srcs = ["job_inputs.cc"],
    hdrs = ["job_inputs.h"],
)

cc_library(
    name = "batch_loader",
    deps = [":job_inputs", "//worker/data:permutation", "//worker/model:token_batch", "//worker/packing"],
    srcs = ["batch_loader.cc"],
    hdrs = ["batch_loader.h"],
)

cc_library(
    name = "reporter",
    deps = ["//proto:job"],
    hdrs = ["reporter.h"],
)

cc_library(
    name = "coordinator_link",
    deps = [":reporter", "//common:endpoint", "//common:rpc", "//common:status", "//common:text", "//proto:worker_service_grpc"],
    srcs = ["coordinator_link.cc"],
    hdrs = ["coordinator_link.h"],
)

cc_library(
    name = "trainer",
    deps = [":batch_loader", ":job_inputs", ":reporter", "//common:output_folder", "//common:proto_json", "//common:text", "//common/spec", "//worker/device", "//worker/dist:process_group", "//worker/model:decoder", "//worker/model:weights", "//worker/optim:optimizer", "//worker/optim:schedule"],
    srcs = ["evaluate.cc", "trainer.cc"],
    hdrs = ["evaluate.h", "trainer.h"],
)

cc_library(
    name = "rank",
    deps = [":coordinator_link", ":trainer", "//common:endpoint", "//common:text"],
    srcs = ["rank.cc"],
    hdrs = ["rank.h"],
)

traind_test(
    name = "batch_loader_test",
    srcs = ["batch_loader_test.cc"],
    deps = [":batch_loader", "//common:test_util", "//common/spec"],
)
