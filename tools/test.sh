#!/usr/bin/env bash
# Runs the given Bazel test targets, and counts their test cases.
set -euo pipefail
cd "$(dirname "$0")/.."

# Public data sets that some tests read in place; those tests skip without them.
TRAIND_TEST_DATA=$(realpath -m "${TRAIND_TEST_DATA:-../shared/data}")
HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
export TRAIND_TEST_DATA HF_HOME
options=()
for name in TRAIND_TEST_DATA HF_HOME HF_ENDPOINT HF_HUB_OFFLINE SSL_CERT_FILE https_proxy; do
  options+=("--test_env=$name")
done

report=$(mktemp)
trap 'rm -f "$report"' EXIT
status=0
tools/bazelw test --keep_going --test_summary=short --color=no "${options[@]}" "$@" |
  tee "$report" || status=$?

passed=0 failed=0 skipped=0
while read -r label result; do
  log=bazel-testlogs/${label/://}/test.log
  passed=$((passed + $(grep -c '^\[       OK \]' "$log" || true)))
  skipped=$((skipped + $(grep -c '^\[  SKIPPED \].* ms)$' "$log" || true)))
  grep -B2 '^\[  SKIPPED \].* ms)$' "$log" || true
  if [[ $result != *PASSED* ]]; then
    # A crash or a timeout fails no case by name.
    cases=$(grep -c '^\[  FAILED  \].* ms)$' "$log" || true)
    failed=$((failed + (cases > 0 ? cases : 1)))
  fi
done < <(grep -E '^//.* (PASSED|FAILED|TIMEOUT) in ' "$report")
if ((status != 0 && failed == 0)); then failed=1; fi # The build.

counts="$passed passed, $failed failed"
if ((skipped > 0)); then counts+=", $skipped skipped"; fi
echo "$counts"
exit "$status"
