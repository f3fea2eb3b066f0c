#!/usr/bin/env bash
# Runs every linter; a warning is an error. With --fix, only formats.
# clang-tidy sees the files that FLAVOR builds, and cuda builds them all.
set -euo pipefail
cd "$(dirname "$0")/.."
bin=$(tools/env/ensure.sh tools)/bin

# on_files PATTERNS COMMAND...: the files are those that git does not ignore.
on_files() {
  local patterns
  read -ra patterns <<<"$1"
  git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" |
    while IFS= read -rd "" file; do [[ ! -e $file ]] || printf "%s\0" "$file"; done |
    xargs -0 --no-run-if-empty "$bin/$2" "${@:3}"
}
cpp='*.cc *.h *.cu'
bazel='WORKSPACE *BUILD *.bzl'
web='*.js *.css'
# The API so far. --fix adds to it what is new, unless that is a break.
baseline=proto/baseline.binpb

if [[ ${1:-} == --fix ]]; then
  on_files "$cpp" clang-format -i
  on_files "$bazel" buildifier
  "$bin/buf" format --write proto
  "$bin/buf" breaking proto --against "$baseline"
  "$bin/buf" build proto --exclude-source-info --output "$baseline"
  on_files '*.py' ruff format --no-cache
  on_files "$web" biome check --write --linter-enabled=false
  exit
fi

status=0
on_files "$cpp" clang-format --dry-run --Werror || status=1
on_files "$cpp" python tools/check_folder_cycles.py || status=1
# Bazel 7 has those two built in, and no rules_cc to load them from.
on_files "$bazel" buildifier -mode=check -lint=warn \
  -warnings=-native-cc-info,-native-cc-common || status=1
"$bin/buf" lint proto || status=1
"$bin/buf" format --diff --exit-code proto || status=1
"$bin/buf" breaking proto --against "$baseline" || status=1
if ! "$bin/buf" build proto --exclude-source-info --output - | cmp --quiet - "$baseline"; then
  echo "$baseline is out of date; run make format." >&2
  status=1
fi
on_files '*.sh .ci/run tools/bazelw' shellcheck || status=1
on_files "$web" biome check --error-on-warnings || status=1
on_files '*.py' ruff check --no-cache || status=1
on_files '*.py' ruff format --no-cache --check || status=1
on_files '*.py :!tests' mypy --strict --ignore-missing-imports --cache-dir=/dev/null || status=1
tools/bazelw build --config=tidy //... //tools/bazel:skip_library_headers || status=1
untidy=$(tools/bazelw build --config=tidy //tools/bazel:untidy 2>&1 || true)
for name in in_header in_source in_lambda; do
  if [[ $untidy != *"'$name'"* ]]; then
    echo "clang-tidy overlooks $name; see tools/bazel/skip_library_headers.cc." >&2
    status=1
  fi
done
if [[ $(tools/bazelw build //tools/bazel:undeclared_header 2>&1) != *"undeclared inclusion"* ]]; then
  echo "Bazel does not track the project's headers; see tools/bazel/toolchain.bzl." >&2
  status=1
fi
exit "$status"
