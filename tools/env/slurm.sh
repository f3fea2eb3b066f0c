#!/usr/bin/env bash
# Prints a folder whose bin/ has Debian's Slurm, fetching it into the user's cache first if need be.
# The packages are only unpacked, as installing them would start servers. conda-forge's build cannot
# load its plugins. On a system without apt, it prints nothing.
set -euo pipefail

type apt-get dpkg >/dev/null 2>&1 || exit 0
envs=${XDG_CACHE_HOME:-$HOME/.cache}/traind/envs
prefix=$envs/slurm-$(sha256sum <"$0" | cut -c1-12)

download() {
  apt-get download -qq -o APT::Sandbox::User=root slurmctld slurmd slurm-client \
    slurm-wlm-basic-plugins libhwloc15 libnuma1
}

create() {
  echo "Unpacking Slurm into $prefix"
  rm -rf "$prefix"
  mkdir -p "$prefix/bin"
  cd "$prefix"
  download || { apt-get update -qq && download; }
  for package in *.deb; do dpkg --extract "$package" .; done
  rm ./*.deb
  ln -s usr/lib/*/slurm-wlm plugins
  local program
  # The daemons know themselves by their names.
  for program in usr/sbin/*-wlm; do mv "$program" "${program%-wlm}"; done
  for program in usr/sbin/slurm* usr/bin/{sbatch,scancel,scontrol,sinfo,squeue,srun}; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$prefix/plugins:$prefix/plugins/.." \
      "$prefix/$program" >"bin/${program##*/}"
  done
  chmod +x bin/*
  touch .complete
}

if [[ ! -e $prefix/.complete ]]; then
  mkdir -p "$envs"
  exec 9>"$envs/slurm.lock"
  flock 9
  [[ -e $prefix/.complete ]] || create >&2
fi
echo "$prefix"
