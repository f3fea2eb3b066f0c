"""Presents the environments that tools/bazelw names as Bazel repositories."""

_PKG_CONFIG_LIBRARIES = {"grpc": "grpc++", "protobuf": "protobuf"}

_LIBRARIES = {
    "aws_s3": ["aws-cpp-sdk-s3", "aws-cpp-sdk-core", "aws-crt-cpp", "aws-c-common"],
    "crypto": ["crypto"],
    "curl": ["curl"],
    "grpc_reflection": ["grpc++_reflection"],
    "gtest": ["gtest_main", "gmock", "gtest"],
    "highway": ["hwy"],
    "iconv": ["iconv"],
    "parquet": ["parquet", "arrow"],
    "pcre2": ["pcre2-8"],
    "prometheus": ["prometheus-cpp-core"],
    "simdjson": ["simdjson"],
    "sqlite": ["sqlite3"],
    "ssl": ["ssl", "crypto"],
    "utf8proc": ["utf8proc"],
    "xxhash": ["xxhash"],
    "yaml_cpp": ["yaml-cpp"],
    "zlib": ["z"],
    "zstd": ["zstd"],
}

def _define(ctx, **values):
    ctx.file("defs.bzl", "".join(["%s = %r\n" % item for item in values.items()]))

def _pkg_config(ctx, prefix, modules):
    result = ctx.execute(
        [prefix + "/bin/pkg-config", "--libs-only-l"] + modules,
        environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
    )
    if result.return_code:
        fail(result.stderr)
    return [flag for flag in result.stdout.strip().split(" ") if flag]

def _packages_impl(ctx):
    prefix = ctx.getenv("TRAIND_BUILD_ENV")
    if not prefix:
        fail("run Bazel through tools/bazelw")
    linkopts = {name: ["-l" + file for file in files] for name, files in _LIBRARIES.items()}
    for name, module in _PKG_CONFIG_LIBRARIES.items():
        linkopts[name] = _pkg_config(ctx, prefix, [module])

    # Protobuf depends on every part of Abseil that traind uses.
    linkopts["absl"] = [flag for flag in linkopts["protobuf"] if flag.startswith("-labsl")]
    clang = ctx.getenv("TRAIND_CLANG_ENV")
    _define(ctx, PREFIX = prefix, CLANG_PREFIX = clang, LINKOPTS = linkopts)
    ctx.template("with_precompiled_headers.sh", Label(":with_precompiled_headers.sh"), {"%CLANG_PREFIX%": clang})
    ctx.symlink(Label(":precompiled_headers.h"), "precompiled_headers.h")
    ctx.symlink(Label(":packages.BUILD"), "BUILD")

packages = repository_rule(implementation = _packages_impl)

def _existing(ctx, folders, name):
    return [folder + "/" + name for folder in folders if ctx.path(folder + "/" + name).exists]

def _link_always(paths):
    # LibTorch's libraries register themselves when loaded; --as-needed would drop them.
    return [",".join(["-Wl,--push-state,--no-as-needed"] + paths + ["--pop-state"])]

def _libtorch_roots(ctx, variable):
    # A conda environment, or the `torch` folder of a wheel with `nvidia` beside it.
    root = ctx.path(ctx.getenv(variable)).realpath
    nvidia = root.dirname.get_child("nvidia")
    return [str(path) for path in [root] + (nvidia.readdir() if nvidia.exists else [])]

def _link_headers(ctx, roots):
    # Bazel cannot see what a precompiled header was made from. Another LibTorch therefore gets
    # another folder, which changes the compiler's command line.
    folder = "include_%d" % abs(hash(roots[0]))

    # Only these are linked, because the folder may also hold another protobuf.
    for name in ["ATen", "c10", "caffe2", "fmt", "nccl.h", "torch"]:
        link = folder + "/" + name
        if not ctx.path(link).exists:
            for path in _existing(ctx, roots, "include/" + name)[:1]:
                ctx.symlink(path, link)
    return folder

def _libtorch_impl(ctx):
    roots = _libtorch_roots(ctx, "TRAIND_LIBTORCH")
    folders = _existing(ctx, roots, "lib")
    run_path = ["-Wl,-rpath," + folder for folder in folders]

    def libraries(*names):
        return [path for name in names for path in _existing(ctx, folders, name)[:1]]

    _define(
        ctx,
        INCLUDE = _link_headers(ctx, _libtorch_roots(ctx, "TRAIND_LIBTORCH_HEADERS")),
        CUDA_INCLUDE = _link_headers(ctx, roots),
        LINKOPTS = run_path + _link_always(libraries("libtorch.so", "libtorch_cpu.so", "libc10.so", "libgomp.so.1")),
        CUDA_LINKOPTS = _link_always(libraries("libtorch_cuda.so", "libc10_cuda.so")),
        CUDART_LINKOPTS = run_path + libraries("libcudart.so.13"),
    )
    ctx.symlink(Label(":libtorch.BUILD"), "BUILD")

libtorch = repository_rule(implementation = _libtorch_impl)

def _cuda_toolkit_impl(ctx):
    prefix = ctx.getenv("TRAIND_NVCC_ENV", "")
    root = prefix + "/targets/x86_64-linux"
    if prefix:
        ctx.symlink(root + "/include", "include")
    _define(ctx, CUDA_ROOT = root, NVCC = prefix + "/bin/nvcc")
    ctx.symlink(Label(":cuda.BUILD"), "BUILD")

cuda_toolkit = repository_rule(implementation = _cuda_toolkit_impl)

def _clang_headers_impl(ctx):
    prefix = ctx.getenv("TRAIND_CLANG_HEADERS_ENV")
    for name in ["clang", "clang-c", "llvm", "llvm-c"] if prefix else []:
        ctx.symlink(prefix + "/include/" + name, "include/" + name)
    ctx.symlink(Label(":clang_headers.BUILD"), "BUILD")

clang_headers = repository_rule(implementation = _clang_headers_impl)
