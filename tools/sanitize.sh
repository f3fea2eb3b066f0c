#!/usr/bin/env bash
# Runs the unit tests that need no LibTorch under AddressSanitizer and UBSan, and the scheduler's
# under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."
export FLAVOR=cpu

# The SIMD kernels, which GCC compiles once for each instruction set, would take too long.
excluded='@libtorch//:all + attr(features, gcc, //...)'
found=$(tools/bazelw query --noimplicit_deps \
  "tests(//...) - attr(tags, manual, //...) - rdeps(//..., $excluded)")
mapfile -t without_libtorch <<<"$found"

status=0
tools/test.sh --config=asan //tests/sanitizers:asan_test "${without_libtorch[@]}" || status=1
tools/test.sh --config=tsan //tests/sanitizers:tsan_test //server/scheduler:all || status=1
exit "$status"
