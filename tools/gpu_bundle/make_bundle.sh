#!/usr/bin/env bash
# Builds dist/traind-gpu-bundle.tar.gz: the CUDA flavour, linked against pip's
# PyTorch, with every library that PyTorch does not bring. Parquet's would not fit.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly torch_version=2.11.0
# With the working tree and the public data sets, it must fit a transfer of 64 MiB.
readonly max_bytes=$((46 << 20))
readonly archive=dist/traind-gpu-bundle.tar.gz
readonly targets=(client:trainctl server:traind worker:traind-worker
  kernels/cuda:gpu_test worker/model:passes_test bench:optimizer_step)

build_env=$(tools/env/ensure.sh build)
patchelf=$(tools/env/ensure.sh tools)/bin/patchelf
wheel=$(tools/env/pip_folder.sh "torch==$torch_version")
FLAVOR=cuda LIBTORCH=$wheel/torch tools/bazelw build --define=parquet=off --define=s3=off \
  "${targets[@]/#///}"

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
bundle=$staging/traind-gpu-bundle
mkdir -p "$bundle"/{bin,lib} dist
for target in "${targets[@]}"; do
  built=bazel-bin/${target/://}
  binary=$bundle/bin/${target#*:}
  ldd "$built" | while read -r name _ path _; do
    if [[ $path == "$build_env"/* ]]; then cp -L "$path" "$bundle/lib/$name"; fi
  done
  "$build_env/bin/x86_64-conda-linux-gnu-strip" -o "$binary" "$built"
  "$patchelf" --force-rpath --set-rpath "\$ORIGIN/../lib" "$binary"
done
# The libraries come with their symbol tables, and libstdc++ with its debugging information.
"$build_env/bin/x86_64-conda-linux-gnu-strip" --strip-unneeded "$bundle"/lib/*
tools/gpu_bundle/copy_scripts.sh "$bundle" "$torch_version"
tar -czf "$archive" -C "$staging" traind-gpu-bundle

bytes=$(stat -c %s "$archive")
echo "$archive: $((bytes >> 20)) MiB. Unpack it and run traind-gpu-bundle/check.py."
if ((bytes >= max_bytes)); then
  echo "That is over the limit of $((max_bytes >> 20)) MiB." >&2
  exit 1
fi
