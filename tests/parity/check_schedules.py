"""Compares each step's rate under `convention: transformers` with that of get_scheduler.

Run it with `make parity`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
RATE = 1e-3
STEPS = 25
# Each has our schedule, and Transformers' name, warm-up and further arguments.
CASES: list[tuple[dict[str, Any], str, float, dict[str, Any]]] = [
    ({"type": "constant"}, "constant", 0, {}),
    ({"type": "constant", "warmup_steps": 4}, "constant_with_warmup", 4, {}),
    ({"type": "linear"}, "linear", 0, {}),
    ({"type": "linear", "warmup_fraction": 0.1}, "linear", 0.1, {}),
    ({"type": "linear", "warmup_steps": 40}, "linear", 40, {}),
    # In binary, 25 times 0.28 is a little over 7.
    ({"type": "cosine", "warmup_fraction": 0.28}, "cosine", 0.28, {}),
    ({"warmup_steps": 3, "min_learning_rate": 2e-4}, "cosine_with_min_lr", 3, {"min_lr": 2e-4}),
    (
        {"type": "wsd", "warmup_steps": 3, "decay_fraction": 0.28, "min_learning_rate": 1e-4},
        "warmup_stable_decay",
        3,
        {"num_decay_steps": 7, "min_lr_ratio": 0.1},
    ),
]


def their_rates(name: str, warmup: float, more: dict[str, Any], folder: Path) -> list[float]:
    arguments = transformers.TrainingArguments(str(folder), warmup_steps=warmup)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=RATE)
    scheduler = transformers.get_scheduler(
        name, optimizer, arguments.get_warmup_steps(STEPS), STEPS, more
    )
    rates = []
    for _ in range(STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


def our_rates(schedule: dict[str, Any], folder: Path) -> list[float]:
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    spec = {
        "model": {"config": {"model_type": "llama", "num_attention_heads": 2, **shape}},
        "data": {"train": [{"path": str(ROOT / "examples/data/orders.jsonl")}]},
        "trainer": {
            "learning_rate": RATE,
            "examples_per_step": 1,
            "train_steps": STEPS,
            "schedule": {"convention": "transformers", **schedule},
        },
    }
    (folder / "job.json").write_text(json.dumps(spec))
    command = [ROOT / "bin/trainctl", "run", folder / "job.json", "--output-dir", folder / "out"]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    lines = (folder / "out/metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["learning_rate"] for line in lines]


def main() -> int:
    worst = 0.0
    for schedule, name, warmup, more in CASES:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            ours, theirs = our_rates(schedule, folder), their_rates(name, warmup, more, folder)
        error = max(abs(a - b) / RATE for a, b in zip(ours, theirs, strict=True))
        print(f"{name}, warm-up {warmup}: the rates differ by {error:.1e} of the peak")
        worst = max(worst, error)
    return int(worst > 1e-12)


if __name__ == "__main__":
    sys.exit(main())
