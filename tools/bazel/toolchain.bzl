"""The C++ toolchain.

Clang compiles most sources, because its precompiled headers make that several times faster. A
target with `features = ["gcc"]` is compiled by GCC instead. GCC also links, and provides the
standard library.
"""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "action_config", "feature", "flag_group", "flag_set", "tool", "tool_path", "with_feature_set")

# Shared with clang-tidy. The prebuilt Abseil links only with NDEBUG.
LANGUAGE_FLAGS = ["-std=c++20", "-DNDEBUG"]

_COMPILE_FLAGS = LANGUAGE_FLAGS + [
    "-O2",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-missing-field-initializers",
    # Kernels give the same bits on every instruction set and on CUDA.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fstack-protector-strong",
]

def clang_flags(prefix):
    """Returns the flags with which Clang uses the standard library of the GCC in `prefix`."""
    return [
        "--no-default-config",
        "--target=x86_64-conda-linux-gnu",
        "--gcc-toolchain=" + prefix,
        "--sysroot=" + prefix + "/x86_64-conda-linux-gnu/sysroot",
        # The prebuilt libraries' templates have the symbol names that GCC gives them.
        "-fclang-abi-compat=17",
        # Checks ABSL_GUARDED_BY.
        "-Wthread-safety",
    ]

def _flags(flags, **features):
    return flag_set(
        actions = [ACTION_NAMES.cpp_compile],
        flag_groups = [flag_group(flags = flags)],
        with_features = [with_feature_set(**features)],
    )

_TOOLS = {"ar": "ar", "cpp": "cpp", "gcc": "g++", "ld": "ld", "nm": "nm", "objdump": "objdump", "strip": "strip"}

def _config_impl(ctx):
    prefix = ctx.attr.prefix

    # This GCC itself adds PREFIX/lib to the run path, after all other folders.
    link_flags = ["-L" + prefix + "/lib", "-pthread", "-Wl,--as-needed", "-Wl,--disable-new-dtags"]
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = "conda-gcc",
        compiler = "gcc",
        target_cpu = "k8",
        target_libc = "glibc",
        target_system_name = "x86_64-conda-linux-gnu",
        # Not the prefix itself. Bazel's output root is inside it, so the project's
        # headers would count as built in, and editing one would rebuild nothing.
        cxx_builtin_include_directories = [prefix + folder for folder in ["/include", "/lib/gcc", "/x86_64-conda-linux-gnu"]] +
                                          [ctx.attr.clang_prefix],
        action_configs = [action_config(action_name = ACTION_NAMES.cpp_compile, enabled = True, tools = [
            tool(path = prefix + "/bin/x86_64-conda-linux-gnu-g++", with_features = [with_feature_set(features = ["gcc"])]),
            tool(path = "with_precompiled_headers.sh"),
        ], implies = ["user_compile_flags", "compiler_input_flags", "compiler_output_flags"])],
        tool_paths = [
            tool_path(name = name, path = "%s/bin/x86_64-conda-linux-gnu-%s" % (prefix, program))
            for name, program in _TOOLS.items()
        ],
        features = [
            feature(name = "gcc"),
            feature(name = "supports_pic", enabled = True),
            feature(name = "default_compile_flags", enabled = True, flag_sets = [
                _flags(["clang"] + clang_flags(prefix), not_features = ["gcc"]),
                _flags(["-fno-canonical-system-headers"], features = ["gcc"]),
                _flags(_COMPILE_FLAGS + ["-isystem" + prefix + "/include"]),
            ]),
            feature(name = "default_link_flags", enabled = True, flag_sets = [flag_set(
                actions = [ACTION_NAMES.cpp_link_executable],
                flag_groups = [flag_group(flags = link_flags)],
            )]),
        ],
    )

conda_toolchain_config = rule(
    implementation = _config_impl,
    attrs = {
        "clang_prefix": attr.string(mandatory = True),
        "prefix": attr.string(mandatory = True),
    },
    provides = [CcToolchainConfigInfo],
)
