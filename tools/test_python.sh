#!/usr/bin/env bash
# Runs Python with the packages that the tests need, installing them first if need be.
set -euo pipefail
tools=$(dirname "$0")

packages=$("$tools/env/pip_folder.sh" pytest==9.2.0 playwright==1.66.1 tensorboard==2.22.0 \
  grpcio-tools==1.86.0 pyyaml==6.0.5 pytest-xdist==3.9.0)
python=$("$tools/env/ensure.sh" tools)/bin/python
PYTHONPATH=$packages PYTHONDONTWRITEBYTECODE=1 exec "$python" "$@"
