load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "http",
    srcs = ["http.cc"],
    hdrs = ["http.h"],
    copts = ["-O0"],
    local_defines = ["CPPHTTPLIB_OPENSSL_SUPPORT"],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "//common/fs:folders",
        "@packages//:ssl",
    ],
)

genrule(
    name = "assets",
    srcs = glob(["page/*"]),
    outs = ["assets.inc"],
    cmd = """for file in $(SRCS); do
      printf '{"/%s", R"asset(%s)asset"},\\n' "$${file##*/}" "$$(cat $$file)"
    done >$@""",
)

cc_library(
    name = "routes",
    srcs = [
        "assets.cc",
        "assets.h",
        "assets.inc",
        "prometheus.cc",
        "prometheus.h",
        "routes.cc",
    ],
    hdrs = ["routes.h"],
    deps = [
        ":http",
        "//common/base:proto_json",
        "//common/base:version",
        "//common/job:step_values",
        "//server/scheduler:backend",
        "@packages//:prometheus",
    ],
)
