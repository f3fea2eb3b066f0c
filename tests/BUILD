load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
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
    visibility = [":__subpackages__"],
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
    visibility = [":__subpackages__"],
    deps = [
        "//common/job:output_folder",
        "//common/system:process",
        "//common/testing:test_util",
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
    name = "families_test",
    size = "large",
    srcs = ["families_test.cc"],
    data = ["//worker/model:testdata"],
    deps = [":system_test"],
)

traind_test(
    name = "bf16_test",
    size = "large",
    srcs = ["bf16_test.cc"],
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
    name = "sharding_test",
    size = "large",
    srcs = ["sharding_test.cc"],
    deps = [":system_test"],
)

traind_test(
    name = "qlora_test",
    size = "large",
    srcs = ["qlora_test.cc"],
    data = ["//worker/model:testdata"],
    deps = [":system_test"],
)

traind_test(
    name = "gpu_plan_test",
    size = "large",
    srcs = ["gpu_plan_test.cc"],
    deps = [":system_test"],
)

cc_binary(
    name = "fake_driver/libcuda.so.1",
    testonly = True,
    srcs = ["fake_driver.cc"],
    linkshared = True,
)

cc_library(
    name = "fake_driver_variables",
    testonly = True,
    hdrs = ["fake_driver.h"],
    data = [":fake_driver/libcuda.so.1"],
    visibility = [":__subpackages__"],
)

cc_library(
    name = "served_test",
    testonly = True,
    srcs = ["served_test.cc"],
    hdrs = ["served_test.h"],
    copts = ["-O0"],
    deps = [
        ":system_test",
        "//client",
        "//client:local_coordinator",
        "//common/job:output_folder",
    ],
)

[
    traind_test(
        name = name,
        size = "large",
        srcs = [name + ".cc"],
        deps = [":served_test"] + deps,
    )
    for name, deps in {
        "access_test": ["//proto:worker_service"],
        "checkpoint_test": [
            "//common/job:manifest",
            "//worker/hub:fake_hub",
        ],
        "continual_test": ["//common/job:manifest"],
        "doctor_test": [":fake_driver_variables"],
        "faults_test": [],
        "lora_test": [],
        "models_test": [],
        "plan_test": [":fake_driver_variables"],
        "kill_test": ["//common/job:job_state"],
        "service_test": ["//common/spec"],
    }.items()
]

filegroup(
    name = "objectives_data",
    srcs = glob(["testdata/objectives/**"]),
    visibility = ["//tests:__subpackages__"],
)

traind_test(
    name = "objectives_test",
    size = "large",
    srcs = ["objectives_test.cc"],
    data = [":objectives_data"],
    deps = [":served_test"],
)

traind_test(
    name = "generation_test",
    size = "large",
    srcs = ["generation_test.cc"],
    data = [":objectives_data"],
    deps = [":system_test"],
)

traind_test(
    name = "formats_test",
    size = "medium",
    srcs = ["formats_test.cc"],
    data = glob([
        "fixtures/checkpoint-*/**",
        "fixtures/state-*/**",
    ]),
    deps = [
        ":served_test",
        "//common/job:manifest",
    ],
)

traind_test(
    name = "examples_test",
    size = "large",
    srcs = [
        "defaults_test.cc",
        "examples_test.cc",
    ],
    deps = [":system_test"],
)

# These tests do more with TRAIND_TEST_LONG=1, which `make test-long` sets.
test_suite(
    name = "long",
    tags = ["manual"],
    tests = [
        ":bf16_test",
        ":examples_test",
        ":families_test",
        ":kill_test",
        ":optimizers_test",
    ],
)

cc_binary(
    name = "released_client",
    testonly = True,
    srcs = ["release/client_program.cc"],
    copts = ["-O0"],
    deps = ["//client"],
)

traind_test(
    name = "released_client_test",
    size = "medium",
    srcs = ["release/client_test.cc"],
    data = [":released_client"],
    deps = [":served_test"],
)

# For the linters; deployment/test_exit.py compiles it itself.
cc_library(
    name = "exit_watcher",
    srcs = ["deployment/exit_watcher.cc"],
)

# For the linters; disk/faulty_disk.py compiles it itself.
cc_library(
    name = "faulty_disk",
    srcs = [
        "disk/hooks.cc",
        "disk/operation.cc",
        "disk/operation.h",
    ],
)
