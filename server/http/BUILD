load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:rules.bzl", "traind_test")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "http",
    srcs = [
        "connection_cutter.cc",
        "connection_cutter.h",
        "http.cc",
    ],
    hdrs = ["http.h"],
    copts = ["-O0"],
    local_defines = [
        # Every request is a new connection, and the default is 5.
        "CPPHTTPLIB_LISTEN_BACKLOG=256",
        "CPPHTTPLIB_OPENSSL_SUPPORT",
    ],
    deps = [
        "//common/base:status",
        "//common/base:text",
        "@packages//:ssl",
    ],
)

traind_test(
    name = "http_test",
    srcs = ["http_test.cc"],
    deps = [":http"],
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
        "//server/access:public_view",
        "//server/scheduler:backend",
        "@packages//:prometheus",
    ],
)
