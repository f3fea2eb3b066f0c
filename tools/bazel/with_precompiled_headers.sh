#!/bin/bash
# Runs clang or clang-tidy on one source, with the libraries' headers precompiled:
#
#   with_precompiled_headers.sh clang|clang-tidy ARGUMENTS...
#
# Parsing those headers is most of the work otherwise. Each combination of libraries and flags is
# precompiled at its first use, and kept beside Clang. repositories.bzl fills in the prefix.
set -euo pipefail
shopt -s extglob
readonly prefix=%CLANG_PREFIX%
readonly headers=${0%/*}/precompiled_headers.h
readonly program=$prefix/bin/$1
shift

# A precompiled header serves only compilations that have the same `flags`.
flags=() level=-O0 source="" libtorch=""
for argument in "$@"; do
  case $argument in
    -xcuda) exec "$program" "$@" ;;
    -O?) level=$argument ;;
    -frandom-seed=* | -fsyntax-only) ;;
    -f* | -std=* | -DNDEBUG* | -isystem/* | --no-default-config | --target=* | --gcc-toolchain=* | --sysroot=*)
      flags+=("$argument")
      ;;
    *.cc) source=$argument ;;
    *external/libtorch/include_+([0-9])) libtorch=${libtorch:-${argument#-isystem}} ;;
  esac
done
mapfile -t flags < <(printf '%s\n' "${flags[@]}" "$level" | sort -u)

# Without their folders, the libraries' headers are listed and not read, which is quick.
included=$("$prefix/bin/clang" --no-default-config -M -MG -nostdinc -iquote. "$source" 2>/dev/null || true)
[[ $included != *.pb.h* ]] || flags+=(-DWITH_PROTOBUF)
[[ $included != *grpc.pb.h* && $included != *grpcpp/* ]] || flags+=(-DWITH_GRPC)
[[ $included != *gtest/* && $included != *gmock/* ]] || flags+=(-DWITH_GTEST)
if [[ $included == *ATen/* ]]; then flags+=(-DWITH_LIBTORCH); else libtorch=""; fi

key=$({ echo "${flags[@]}" "$libtorch" && cat "$headers"; } | sha256sum)
folder=$prefix/precompiled/${key:0:16}
if [[ ! -e $folder/headers.pch ]]; then
  mkdir -p "$folder/libtorch"
  exec 9>"$folder/lock"
  flock 9
  if [[ ! -e $folder/headers.pch ]]; then
    # The result records the paths of its sources, so they must outlive this checkout.
    cp "$headers" "$folder/headers.h"
    [[ -z $libtorch ]] || cp --no-dereference --force "$libtorch"/* "$folder/libtorch"
    "$prefix/bin/clang" "${flags[@]}" "-isystem$folder/libtorch" -w -fpch-instantiate-templates \
      -xc++-header "$folder/headers.h" -o "$folder/headers.pch"
  fi
  exec 9>&-
fi
exec "$program" "$@" -include-pch "$folder/headers.pch"
