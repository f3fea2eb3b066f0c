#!/usr/bin/env bash
# Resolves each named NAME.in with micromamba and writes NAME.pins: every
# package of the environment as name=version=build.
set -euo pipefail
cd "$(dirname "$0")"

for name in "$@"; do
  CONDA_OVERRIDE_CUDA=13.0 CONDA_OVERRIDE_GLIBC=2.28 \
    micromamba create --yes --quiet --dry-run --json --override-channels \
    --channel conda-forge --prefix "$(mktemp -u)" --file "$name.in" |
    python3 -c '
import json, sys
for package in json.load(sys.stdin)["actions"]["LINK"]:
    print("{name}={version}={build}".format(**package))' |
    LC_ALL=C sort >"$name.pins"
done
