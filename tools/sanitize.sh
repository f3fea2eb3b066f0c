#!/usr/bin/env bash
# Runs the unit tests that need no LibTorch under AddressSanitizer and UBSan, and the scheduler's
# under ThreadSanitizer. With --build-only it only compiles them.
set -euo pipefail
cd "$(dirname "$0")/.."
export FLAVOR=cpu

# The SIMD kernels, which GCC compiles once for each instruction set, would take too long.
excluded='@libtorch//:all + attr(features, gcc, //...)'
found=$(tools/bazelw query --noimplicit_deps "tests(//...) - rdeps(//..., $excluded)")
mapfile -t without_libtorch <<<"$found"

run=(tools/test.sh)
[[ ${1:-} != --build-only ]] || run=(tools/bazelw build)
status=0
"${run[@]}" --config=asan "${without_libtorch[@]}" || status=1
"${run[@]}" --config=tsan //server/scheduler:all || status=1
exit "$status"
