#!/usr/bin/env bash
# Runs examples/demo.yaml, or a job from scratch if its model cannot be had.
set -euo pipefail
cd "$(dirname "$0")/.."
unset TRAIND_CONFIG

spec=examples/demo.yaml
model=$(sed -n 's/^ *from: //p' "$spec")
if ! bin/traind-worker fetch "$model"; then
  echo "Cannot download $model (no network?), so the demo trains a small model from scratch." >&2
  spec=examples/from_scratch.yaml
fi
echo "\$ bin/trainctl run $spec" >&2
exec bin/trainctl run "$spec"
