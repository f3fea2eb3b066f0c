"""Measures what accuracy by token and the check for overlap add to a job's time.

    bench/check_costs.py bin/trainctl OTHER/bin/trainctl

The second build is one from before both. The job is hard on them: its model is little more than
a large head, and its examples have one length and end alike, so that neither tells them apart.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 4
EXAMPLES = 50_000
HELD_OUT = 1_000
STEPS = 14
ROWS = 16


def write_job(folder: Path) -> None:
    draw = random.Random(0)
    for name, count in [("train", EXAMPLES), ("held_out", HELD_OUT)]:
        rows = (
            {"prompt": f"{draw.getrandbits(32):08x}", "response": "the same answer for all of them"}
            for _ in range(count)
        )
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shape = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    config = {"model_type": "llama", "vocab_size": 49_152, "num_attention_heads": 4, **shape}
    sources = {"train": [{"path": "train.jsonl"}], "eval": [{"path": "held_out.jsonl"}]}
    spec = {
        "model": {"config": config},
        "data": {"max_seq_len": 128, "packing_ratio": 1, **sources},
        "trainer": {"batch_size": ROWS, "learning_rate": 1e-3, "epochs": 1},
        "resources": {"device": "cpu", "ranks": 1},
    }
    (folder / "job.json").write_text(json.dumps(spec))


def call(trainctl: Path, folder: Path, *arguments: str) -> float:
    start = time.monotonic()
    subprocess.run([trainctl, *arguments], cwd=folder, check=True, capture_output=True)
    return time.monotonic() - start


def step_seconds(trainctl: Path, folder: Path) -> list[float]:
    short = f"trainer={{batch_size: {ROWS}, learning_rate: 1e-3, train_steps: {STEPS}}}"
    with tempfile.TemporaryDirectory(dir=folder) as output:
        sets = ["--set", short, "--set", "data.eval=null"]
        call(trainctl, folder, "run", "job.json", "--output-dir", output, *sets)
        lines = (Path(output) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["step_seconds"] for line in lines[4:]]


def main() -> None:
    builds = [Path(name).resolve() for name in sys.argv[1:3]]
    steps: dict[Path, list[float]] = {build: [] for build in builds}
    checks: dict[Path, list[float]] = {build: [] for build in builds}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_job(folder)
        for turn in range(ROUNDS):
            for build in builds[:: -1 if turn % 2 else 1]:
                steps[build].append(statistics.median(step_seconds(build, folder)))
                checks[build].append(call(build, folder, "validate", "job.json"))
    new, old = (statistics.median(steps[build]) for build in builds)
    ratios = [a / b for a, b in zip(*steps.values(), strict=True)]
    print(f"A step: {new:.4f} s against {old:.4f} s, a ratio of {new / old:.3f}")
    print(f"The rounds' ratios: from {min(ratios):.3f} to {max(ratios):.3f}")
    added = statistics.median(checks[builds[0]]) - statistics.median(checks[builds[1]])
    epoch = old * EXAMPLES / ROWS
    print(f"The checks: {added:.3f} s more, {added / epoch:.3%} of an epoch of {epoch:.0f} s")


if __name__ == "__main__":
    main()
