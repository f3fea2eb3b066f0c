#!/usr/bin/env bash
# Runs the named fuzzers of tests/fuzz, or all, each for FUZZ_SECONDS (default 600),
# with AddressSanitizer and UBSan. Corpora and findings stay in the user's cache.
set -euo pipefail
cd "$(dirname "$0")/.."

(($#)) || set -- tokenizer indexed_tokens safetensors records jinja
work=${XDG_CACHE_HOME:-$HOME/.cache}/traind/fuzz
build_env=$(tools/env/ensure.sh build)
tools_env=$(tools/env/ensure.sh tools)
# NDEBUG_SANITIZER keeps Abseil's tables laid out as its prebuilt library has them, and
# -fclang-abi-compat gives templates the symbol names that it has.
clang=("$(tools/env/ensure.sh clang)/bin/clang" --driver-mode=g++ -std=c++20 -O1 -gline-tables-only -w
  -DNDEBUG -DNDEBUG_SANITIZER "-fsanitize=address,undefined" -fno-sanitize-recover=all
  -fclang-abi-compat=17 "--gcc-toolchain=$build_env" -I. -Ibazel-bin/proto -isystem "$build_env/include")
read -ra libraries < <(PKG_CONFIG_PATH=$build_env/lib/pkgconfig "$build_env/bin/pkg-config" \
  --libs protobuf libcrypto libcurl libpcre2-8 libutf8proc libzstd simdjson yaml-cpp zlib)

tools/bazelw build //proto:spec
"$tools_env/bin/python" tests/fuzz/make_seeds.py "$work/corpus"
for name in "$@"; do
  objects=()
  while read -r source; do
    object=$work/objects/${source//\//_}.o
    objects+=("$object")
    mkdir -p "$work/objects"
    # Compiled again if any header or the source itself is newer.
    [[ -e $object && -z $(find common worker "$source" -newer "$object" \
      \( -name '*.h' -o -path "$source" \) -print -quit) ]] ||
      "${clang[@]}" -fsanitize=fuzzer-no-link -c "$source" -o "$object"
  done < <(tools/bazelw aquery --define=parquet=off --define=s3=off \
    "mnemonic(CppCompile, deps(//tests/fuzz:$name))" |
    sed -n "s|^action 'Compiling \(.*\)'|\1|p" | sed 's|^proto/|bazel-bin/&|')
  "${clang[@]}" -fsanitize=fuzzer "${objects[@]}" "${libraries[@]}" -liconv \
    "-Wl,-rpath,$build_env/lib" -o "$work/$name"
done
for name in "$@"; do
  "$work/$name" "-max_total_time=${FUZZ_SECONDS:-600}" -timeout=10 -verbosity=0 \
    -print_final_stats=1 "-artifact_prefix=$work/$name-" "$work/corpus/$name"
done
