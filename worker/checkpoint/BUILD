load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "checkpoint",
    srcs = [
        "loader.cc",
        "part_file.cc",
        "saver.cc",
    ],
    hdrs = [
        "loader.h",
        "part_file.h",
        "saver.h",
    ],
    implementation_deps = ["//common/fs:disk"],
    deps = [
        "//common/fs:folders",
        "//common/job:manifest",
        "//common/job:output_folder",
        "//common/spec",
        "//common/system:hardware",
        "//worker/dist:process_group",
        "//worker/dist:progress_counters",
        "//worker/hub:json_file",
        "//worker/hub:model_files",
        "//worker/model:weights",
        "//worker/optim:state_file",
    ],
)
