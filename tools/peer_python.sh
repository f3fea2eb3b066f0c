#!/usr/bin/env bash
# Runs Python with the peers that traind is compared with.
set -euo pipefail

env=$(dirname "$0")/env
torch=$("$env/pip_folder.sh" torch==2.11.0)
transformers=$("$env/pip_folder.sh" transformers==5.27.1 tokenizers==0.23.3)
optimizers=$("$env/pip_folder.sh" --no-deps bitsandbytes==0.50.2 torchao==0.18.0)
data=$("$env/pip_folder.sh" --no-deps trl==1.20.0 pyarrow==24.0.0)
adapters=$("$env/pip_folder.sh" --no-deps peft==0.22.0 accelerate==1.16.0 psutil==7.1.0)
datasets=$("$env/pip_folder.sh" datasets==5.2.0)
harness=$("$env/pip_folder.sh" --no-deps lm-eval==0.4.13 sacrebleu==2.5.1 more-itertools==10.8.0 \
  portalocker==3.2.0 tabulate==0.9.0 colorama==0.4.6 lxml==6.0.2 requests==2.32.5 urllib3==2.5.0 \
  charset-normalizer==3.4.4 certifi==2025.11.12)
build=$("$env/ensure.sh" build)
# For torch.compile, whose output may need a newer C++ library than the system's.
CXX=$build/bin/x86_64-conda-linux-gnu-g++ LD_PRELOAD=$build/lib/libstdc++.so.6 \
  PYTHONPATH=$torch:$transformers:$optimizers:$data:$adapters:$datasets:$harness \
  PYTHONDONTWRITEBYTECODE=1 exec "$("$env/ensure.sh" tools)/bin/python" "$@"
