load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server:__subpackages__"])

cc_library(
    name = "http",
    srcs = ["http.cc"],
    hdrs = ["http.h"],
    copts = ["-O0"],
    local_defines = ["CPPHTTPLIB_OPENSSL_SUPPORT"],
    deps = [
        "//common:folders",
        "//common:status",
        "//common:text",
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
        "//common:proto_json",
        "//common:step_values",
        "//common:version",
        "//server:backend",
        "@packages//:prometheus",
    ],
)
