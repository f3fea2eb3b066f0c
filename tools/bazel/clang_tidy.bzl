"""Runs clang-tidy as one action a source file, so that Bazel caches the results."""

load("@cuda//:defs.bzl", "CUDA_ROOT")
load("@packages//:defs.bzl", "PREFIX")
load(":toolchain.bzl", "LANGUAGE_FLAGS", "clang_flags")

_FLAGS = LANGUAGE_FLAGS + clang_flags(PREFIX) + [
    # With the flags of an unoptimised build, both share their precompiled headers.
    "-O0",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fstack-protector-strong",
    "-isystem" + PREFIX + "/include",
    # The kernels' source is the same for every SIMD target.
    "-DHWY_COMPILE_ONLY_STATIC",
]

def _check(ctx, source, context, flags = [], inputs = []):
    marker = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
    args = ctx.actions.args()
    args.add_all([marker, ctx.files._precompiler[1], "clang-tidy", "--quiet", "--load=" + ctx.file._plugin.path, "--config-file=" + ctx.file._config.path, source, "--"])
    args.add_all(_FLAGS + flags)
    args.add_all(context.defines, format_each = "-D%s")
    args.add_all(context.quote_includes, format_each = "-iquote%s")
    args.add_all(context.system_includes, format_each = "-isystem%s")
    ctx.actions.run_shell(
        inputs = depset([source, ctx.file._config, ctx.file._plugin] + ctx.files._precompiler + inputs, transitive = [context.headers]),
        outputs = [marker],
        arguments = [args],
        command = '"${@:2}" >"$1" 2>&1 || { cat "$1"; exit 1; }',
        mnemonic = "ClangTidy",
        progress_message = "Linting " + source.short_path,
    )
    return marker

def _check_cuda(ctx):
    # Clang includes this header of cuRAND's in all CUDA, and uses nothing in it.
    stub = ctx.actions.declare_file("%s.tidy/curand_mtgp32_kernel.h" % ctx.label.name)
    ctx.actions.write(stub, "")
    flags = ["-xcuda", "--cuda-host-only", "-nocudalib", "--cuda-path=" + CUDA_ROOT, "-isystem" + stub.dirname]
    deps = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.rule.attr.deps])
    return _check(ctx, ctx.rule.file.src, deps.compilation_context, flags, [stub])

def _clang_tidy_impl(target, ctx):
    if ctx.rule.kind == "cuda_object":
        return [OutputGroupInfo(clang_tidy = depset([_check_cuda(ctx)]))]
    if CcInfo not in target:
        return []
    infos = [target[CcInfo]] + [dep[CcInfo] for dep in getattr(ctx.rule.attr, "implementation_deps", [])]
    context = cc_common.merge_cc_infos(cc_infos = infos).compilation_context
    defines = ["-D" + define for define in getattr(ctx.rule.attr, "local_defines", [])]
    return [OutputGroupInfo(clang_tidy = depset([
        _check(ctx, source, context, defines)
        for source in getattr(ctx.rule.files, "srcs", [])
        if source.is_source and source.extension == "cc"
    ]))]

clang_tidy_aspect = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_plugin": attr.label(default = ":tidy_plugin", allow_single_file = True),
        "_precompiler": attr.label(default = "@packages//:precompiler"),
    },
)
