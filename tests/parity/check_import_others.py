"""Trains the recipes of LLaMA-Factory and Axolotl in tests/import/testdata with those trainers,
and imported with traind.

Run it with `make parity`. With --record, it rewrites the trainers' losses and first adapters
there, for tests/import/test_import_parity.py.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "import"))
from recipe_cases import ROOT, TOLERANCE, compare

# Each trainer pins its own Transformers, so it runs in a process with these pip folders. They
# leave out what only serves a GPU or a web page.
TORCH = "torch==2.11.0"
REQUIREMENTS = {
    "llama_factory": [
        "--no-deps llamafactory==0.9.5 trl==0.24.0 peft==0.18.1 accelerate==1.11.0"
        " torchaudio==2.11.0 psutil==7.1.0",
        "transformers==5.6.0 datasets==4.0.0 omegaconf==2.4.0 pydantic==2.13.5 pillow==13.0.0"
        " av==16.0.0",
        TORCH,
    ],
    "axolotl": [
        "--no-deps axolotl==0.21.0 trl==1.14.1 peft==0.21.2 accelerate==1.15.0 evaluate==0.4.1"
        " axolotl-contribs-lgpl==0.0.7 axolotl-contribs-mit==0.0.6 nvidia-ml-py==12.560.30"
        " fastcore==2.3.47 psutil==7.1.0",
        "transformers==5.20.1 datasets==5.0.1 pydantic==2.13.5 addict==2.4.0 fire==0.7.1 art==6.5"
        " python-dotenv==1.0.1 colorama==0.4.6 pillow==13.0.0 numba==0.68.1 posthog==6.7.11"
        " wandb==0.32.0 einops==0.8.2",
        "--no-deps bitsandbytes==0.50.2 torchao==0.18.0",
        TORCH,
    ],
}


def pip_folder(requirements: str) -> str:
    command = [str(ROOT / "tools/env/pip_folder.sh"), *requirements.split()]
    return subprocess.check_output(command, text=True).strip()


def losses_of(trainer: str, name: str, folder: Path) -> list[float]:
    variables = {
        "PYTHONPATH": ":".join(map(pip_folder, REQUIREMENTS[trainer])),
        "HF_HOME": str(folder / "cache"),
        "HF_HUB_OFFLINE": "1",
        "AXOLOTL_DO_NOT_TRACK": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, str(ROOT / "tests/parity/train_recipe.py"), trainer, name]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    losses: list[float] = json.loads((folder / f"{name}_losses.json").read_text())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--trainer", choices=REQUIREMENTS)
    arguments = parser.parse_args()
    worst = max(
        compare(trainer, functools.partial(losses_of, trainer), arguments.record)
        for trainer in ([arguments.trainer] if arguments.trainer else REQUIREMENTS)
    )
    if worst > TOLERANCE:
        sys.exit(f"A loss is {worst:.1e} from the other trainer's")


if __name__ == "__main__":
    main()
