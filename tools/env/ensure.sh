#!/usr/bin/env bash
# Prints the folder of the environment that NAME.pins describes, creating it in
# the user's cache first if need be. Other pins give another folder.
set -euo pipefail

name=$1
pins=$(cd "$(dirname "$0")" && pwd)/$name.pins
envs=${XDG_CACHE_HOME:-$HOME/.cache}/traind/envs
prefix=$envs/$name-$(sha256sum <"$pins" | cut -c1-12)

create() {
  local installer
  installer=$(type -P micromamba mamba conda | head -n 1 || true)
  installer=${installer:-${MAMBA_EXE:-${CONDA_EXE:-}}}
  if [[ -z $installer ]]; then
    echo "traind builds with micromamba, mamba or conda and found none; install one: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 1
  fi
  echo "Installing the '$name' packages into $prefix" >&2
  rm -rf "$prefix" # What an interrupted run left.
  # The override lets CUDA packages install where there is no driver.
  CONDA_OVERRIDE_CUDA=13.0 CONDA_PKGS_DIRS=${CONDA_PKGS_DIRS:-$envs/packages} \
    "$installer" create --yes --quiet --override-channels --channel conda-forge \
    --prefix "$prefix" --file "$pins" >&2
  touch "$prefix/.complete"
}

if [[ ! -e $prefix/.complete ]]; then
  mkdir -p "$envs"
  # All environments share one cache of packages, in which two installs at once break each other.
  exec 9>"$envs/install.lock"
  flock 9
  [[ -e $prefix/.complete ]] || create
fi
echo "$prefix"
