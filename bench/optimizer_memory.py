"""Measures the peak memory of whole jobs on a 100M-parameter model, by optimizer.

`make bench` runs it, with the path of trainctl.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parents[1] / "examples/data/orders.jsonl"
MODEL = {
    "model_type": "llama",
    "hidden_size": 1024,
    "intermediate_size": 2720,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
}
LIMIT = {"paging": {"resident_limit": "64MiB"}}
# A label, the optimizer, the ranks, and more keys of `trainer`. The first is the baseline.
JOBS: list[tuple[str, str, int, dict[str, Any]]] = [
    ("adamw", "adamw", 1, {}),
    ("adamw, sharded on 2 ranks", "adamw", 2, {}),
    ("paged_adamw, limit 64MiB", "paged_adamw", 1, LIMIT),
    ("adamw_8bit", "adamw_8bit", 1, {}),
    ("adamw_8bit, bf16", "adamw_8bit", 1, {"precision": "bf16"}),
]


def train(trainctl: str, optimizer: str, ranks: int, trainer: dict[str, Any]) -> Any:
    spec = {
        "model": {"config": MODEL},
        "data": {
            "max_seq_len": 8,
            "packing_ratio": 1,
            "train": [{"path": str(DATA), "train_on": "all"}],
        },
        "trainer": {"optimizer": {"type": optimizer}, "batch_size": 2, "train_steps": 3, **trainer},
        "resources": {"ranks": ranks, "device": "cpu"},
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.json")
        path.write_text(json.dumps(spec))
        command = [trainctl, "run", str(path), "--output-dir", f"{folder}/out", "-o", "json"]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return json.loads(result.stdout)["summary"]


def main() -> None:
    os.environ.pop("TRAIND_CONFIG", None)
    print(f"{'':28}{'parameters':>12}{'state, B each':>15}{'peak, MB':>10}{'below adamw':>13}")
    peaks: list[float] = []
    for label, optimizer, ranks, trainer in JOBS:
        summary = train(sys.argv[1], optimizer, ranks, trainer)
        peaks.append(summary["peak_memory_bytes"] / 1e6)
        count = summary["parameters"]
        state = summary["optimizer_state_bytes"] / count
        print(f"{label:28}{count:12}{state:15.3f}{peaks[-1]:10.0f}{peaks[0] - peaks[-1]:13.0f}")


if __name__ == "__main__":
    main()
