#!/usr/bin/env bash
# Runs the given Bazel test targets and pytest paths, and counts their test cases.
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

targets=() paths=()
for name in "$@"; do
  if [[ $name == tests/* ]]; then paths+=("$name"); else targets+=("$name"); fi
done

report=$(mktemp)
trap 'rm -f "$report"' EXIT
status=0
if ((${#targets[@]} > 0)); then
  tools/bazelw test --keep_going --test_summary=short --color=no "${options[@]}" "${targets[@]}" |
    tee "$report" || status=$?
fi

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

if ((${#paths[@]} > 0)); then
  # These run what is in bin/.
  packages=$(tools/env/pip_folder.sh pytest==9.2.0 playwright==1.66.1 tensorboard==2.22.0 \
    grpcio-tools==1.86.0 pyyaml==6.0.5)
  PYTHONPATH=$packages PYTHONDONTWRITEBYTECODE=1 "$(tools/env/ensure.sh tools)/bin/python" \
    -m pytest -p no:cacheprovider --verbose -rs --tb=short "${paths[@]}" | tee "$report" || status=$?
  passed=$((passed + $(grep -cE '^tests/.* PASSED' "$report" || true)))
  skipped=$((skipped + $(grep -cE '^tests/.* SKIPPED' "$report" || true)))
  failed=$((failed + $(grep -cE '^tests/.* (FAILED|ERROR)' "$report" || true)))
fi
if ((status != 0 && failed == 0)); then failed=1; fi # The build.

counts="$passed passed, $failed failed"
if ((skipped > 0)); then counts+=", $skipped skipped"; fi
echo "$counts"
exit "$status"
