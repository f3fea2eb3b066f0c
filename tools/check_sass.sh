#!/usr/bin/env bash
# Runs check_sass.py on the machine code in a CUDA object: check_sass.sh OBJECT
set -euo pipefail
tools=$(dirname "$0")

# cuobjdump looks for nvdisasm on the path.
PATH=$("$tools/env/ensure.sh" cuobjdump)/bin:$PATH
cuobjdump -res-usage -sass "$1" |
  "$("$tools/env/ensure.sh" build)/bin/x86_64-conda-linux-gnu-c++filt" |
  "$("$tools/env/ensure.sh" tools)/bin/python" "$tools/check_sass.py"
