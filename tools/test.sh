#!/usr/bin/env bash
# Runs Bazel's test targets and pytest's paths, and counts their cases:
#
#   tools/test.sh [--config=asan] //worker/data:all tests/release
#
# It fails if a case skips and tests/allowed_skips.txt does not list it.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(tools/env/ensure.sh tools)/bin/python

# Some tests read public data sets in place, and some download a model. They skip if they cannot.
TRAIND_TEST_DATA=$(realpath -m "${TRAIND_TEST_DATA:-../shared/data}")
TRAIND_TEST_HUB=${TRAIND_TEST_HUB:-$("$python" tools/probe_hub.py)}
HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
export TRAIND_TEST_DATA TRAIND_TEST_HUB HF_HOME
options=()
for name in TRAIND_TEST_{DATA,HUB,LONG} HF_{HOME,ENDPOINT,HUB_OFFLINE} SSL_CERT_FILE https_proxy; do
  options+=("--test_env=$name")
done

targets=() paths=()
for name in "$@"; do
  if [[ $name == tests/* ]]; then paths+=("$name"); else targets+=("$name"); fi
done

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
status=0 reports=()
if ((${#targets[@]} > 0)); then
  tools/bazelw test --keep_going --test_summary=short --color=no "${options[@]}" "${targets[@]}" |
    tee "$folder/bazel.txt" || status=$?
  reports+=(--bazel "$folder/bazel.txt")
fi
if ((${#paths[@]} > 0)); then
  # These tests run the binaries in bin/. Many wait for servers, so two files run at once.
  tools/test_python.sh -m pytest -p no:cacheprovider --verbose --tb=short --durations=10 \
    --numprocesses=2 --dist=loadfile "--junit-xml=$folder/pytest.xml" "${paths[@]}" || status=$?
  [[ ! -e $folder/pytest.xml ]] || reports+=(--pytest "$folder/pytest.xml")
fi
"$python" tools/summarize_tests.py "${reports[@]}" --status "$status"
