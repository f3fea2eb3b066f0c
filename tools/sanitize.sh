#!/usr/bin/env bash
# Runs the unit tests that need no LibTorch under AddressSanitizer and UBSan, and the scheduler's
# under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."
export FLAVOR=cpu

status=0
# Bazel itself skips the tests that need LibTorch. The SIMD kernels are left out, because GCC
# compiles them once for each instruction set, which would take too long.
tools/test.sh --config=asan -- //... //tests/sanitizers:asan_test -//kernels/cpu:kernels_test ||
  status=1
tools/test.sh --config=tsan //server/scheduler:all //tests/sanitizers:tsan_test || status=1
exit "$status"
