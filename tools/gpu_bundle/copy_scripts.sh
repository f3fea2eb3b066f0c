#!/usr/bin/env bash
# Copies all of the bundle but its binaries: copy_scripts.sh FOLDER TORCH_VERSION
set -euo pipefail
bundle=$(realpath -m "$1")
cd "$(dirname "$0")/../.."

mkdir -p "$bundle/bench"
cp -r examples LICENSE tools/gpu_bundle/*.py bench/process_tree.py "$bundle"
cp bench/{optimizers,process_tree,product_rate,random_llama,training*}.py "$bundle/bench"
chmod +x "$bundle/check.py"
echo "$2" >"$bundle/torch_version"
