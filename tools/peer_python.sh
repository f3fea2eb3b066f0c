#!/usr/bin/env bash
# Runs Python with the peers that traind is compared with.
set -euo pipefail

env=$(dirname "$0")/env
torch=$("$env/pip_folder.sh" torch==2.11.0)
transformers=$("$env/pip_folder.sh" transformers==5.27.1 tokenizers==0.23.3)
PYTHONPATH=$torch:$transformers exec "$("$env/ensure.sh" tools)/bin/python" "$@"
