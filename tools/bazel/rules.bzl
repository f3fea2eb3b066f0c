"""Rules for protos, CUDA sources and tests."""

load("@cuda//:defs.bzl", "NVCC")
load("@packages//:defs.bzl", "PREFIX")
load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

# For `target_compatible_with` of what only the CUDA flavour builds.
CUDA_ONLY = select({
    "//:cuda": [],
    "//conditions:default": ["//tools/bazel:cuda_flavor"],
})

def proto_cc_library(name, src, imports = [], deps = [], grpc = False, **kwargs):
    """Compiles one file under proto/; C++ includes it as "traind/v1/NAME.pb.h".

    Args:
      name: The cc_library to make.
      src: The .proto file.
      imports: The project's .proto files that it imports, directly or not.
      deps: Their libraries.
      grpc: Make the service stubs and not the messages.
      **kwargs: Passed to the cc_library.
    """
    stem = src.removesuffix(".proto") + (".grpc.pb" if grpc else ".pb")
    output = "--plugin=protoc-gen-grpc=%s/bin/grpc_cpp_plugin --grpc_out" % PREFIX if grpc else "--cpp_out"
    native.genrule(
        name = name + "_sources",
        srcs = [src] + imports,
        outs = [stem + ".h", stem + ".cc"],
        cmd = "%s/bin/protoc -Iproto %s=$(RULEDIR) $(location %s)" % (PREFIX, output, src),
    )
    cc_library(
        name = name,
        srcs = [stem + ".cc"],
        hdrs = [stem + ".h"],
        copts = ["-O1", "-w"],
        includes = ["."],
        deps = deps + ["@packages//:grpc" if grpc else "@packages//:protobuf"],
        **kwargs
    )

_NVCC_FLAGS = [
    "-std=c++20 -O3 -DNDEBUG --expt-relaxed-constexpr",
    # With the host's -ffp-contract=off, this makes results equal bit for bit.
    "-fmad=false",
    "-Werror=all-warnings -Xptxas=--warn-on-spills",
    "-Xcompiler=-fPIC,-Wall,-Werror",
    "-ccbin=%s/bin/x86_64-conda-linux-gnu-g++" % PREFIX,
    # Newer cards compile the PTX when they load it.
    "-gencode=arch=compute_75,code=sm_75",
    "-gencode=arch=compute_80,code=sm_80",
    "'-gencode=arch=compute_90,code=[sm_90,compute_90]'",
]

def _cuda_object_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    context = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    ctx.actions.run_shell(
        inputs = depset([ctx.file.src], transitive = [context.compilation_context.headers]),
        outputs = [output],
        command = " ".join([NVCC] + _NVCC_FLAGS + ["-I. -c", ctx.file.src.path, "-o", output.path]),
        mnemonic = "CudaCompile",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

cuda_object = rule(
    doc = "Compiles one .cu file to an object for the `srcs` of a cc_library.",
    implementation = _cuda_object_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "src": attr.label(allow_single_file = [".cu"]),
    },
)

def traind_test(name, deps = [], size = "small", **kwargs):
    """A GoogleTest binary, left unoptimised because that halves its compile time."""
    cc_test(
        name = name,
        size = size,
        copts = ["-O0"],
        deps = deps + ["@packages//:gtest"],
        **kwargs
    )
