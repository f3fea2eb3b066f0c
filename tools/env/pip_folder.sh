#!/usr/bin/env bash
# Prints a folder in the user's cache that holds the given pip requirements,
# installing them first if need be.
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/traind/pip/$(sha256sum <<<"$*" | cut -c1-12)
mkdir -p "$(dirname "$folder")"
# Tests that run at once may want the same folder.
exec 9>"$folder.lock"
flock 9
if [[ ! -e $folder/.complete ]]; then
  python=$("$(dirname "$0")/ensure.sh" tools)/bin/python
  echo "Installing $* into $folder" >&2
  rm -rf "$folder"
  "$python" -m pip install --quiet --root-user-action=ignore --target "$folder" "$@" >&2
  touch "$folder/.complete"
fi
echo "$folder"
