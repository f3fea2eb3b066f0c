load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "import",
    srcs = [
        "axolotl.cc",
        "axolotl_data.cc",
        "draft.h",
        "import_command.cc",
        "llama_factory.cc",
        "local_files.cc",
        "local_files.h",
        "model_keys.cc",
        "recipe.cc",
        "recipe.h",
        "refusals.cc",
        "schedule_keys.cc",
        "source_keys.cc",
        "training_keys.cc",
        "trl.cc",
    ],
    hdrs = ["import_command.h"],
    # It does little work, and JSON's templates are slow to optimise.
    copts = ["-O0"],
    visibility = ["//client:__pkg__"],
    deps = [
        "//common/base:errors",
        "//common/base:escape",
        "//common/base:status",
        "//common/base:text",
        "//common/fs:data_files",
        "//common/fs:file",
        "//common/spec",
        "//common/spec:choices",
        "//common/spec:dataset_url",
        "//common/spec:location",
        "@packages//:yaml_cpp",
    ],
)
