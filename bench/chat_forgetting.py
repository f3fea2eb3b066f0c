"""Tunes a chat model on GSM8K with each kind of replay, and shows what it learns and forgets.

`make chat-forgetting` runs it; docs/continual.md gives the method.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = 256


def train(arguments: argparse.Namespace, replay: Json | None, folder: Path) -> Json:
    """Returns the summary."""
    lines = arguments.answers.read_text().splitlines(keepends=True)
    (folder / "train.jsonl").write_text("".join(lines[:EXAMPLES]))
    (folder / "test.jsonl").write_text("".join(lines[-EXAMPLES:]))
    held_out = {"new": folder / "test.jsonl", "chats": arguments.chats, "prose": arguments.prose}
    spec: Json = {
        "model": {"from": MODEL},
        "data": {
            "max_seq_len": 384,
            "packing_ratio": 1,
            "train": [{"path": "train.jsonl"}],
            "eval": [
                {"name": name, "path": str(path.resolve())} for name, path in held_out.items()
            ],
        },
        "trainer": {"learning_rate": 3e-4, "batch_size": 8, "epochs": 1, "precision": "bf16_mixed"},
        "eval": {"max_tokens": 8000},
        "resources": {"ranks": 1},
    }
    if replay:
        spec["replay"] = {"fraction": 0.25, "unit": "tokens"} | replay
    (folder / "job.json").write_text(json.dumps(spec))
    command = [arguments.trainctl, "run", folder / "job.json", "--output-dir", folder / "out"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    summary: Json = json.loads((folder / "out/summary.json").read_text())
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("trainctl", "answers", "chats", "prose", "stand_in"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    replays: dict[str, Json | None] = {
        "None": None,
        "Stand-in text": {"sources": [{"path": str(arguments.stand_in.resolve())}]},
        "Generated": {"generate": {"max_tokens": 192}},
    }
    print("| Replay | GSM8K | Chats | Prose |\n|---|---|---|---|")
    for label, replay in replays.items():
        with tempfile.TemporaryDirectory() as folder:
            sets = train(arguments, replay, Path(folder))["eval"]
        losses = [sets[name] for name in ("new", "chats", "prose")]
        if replay is None:
            print("| Before |", *(f"{loss['before']:.3f} |" for loss in losses))
        cells = (f"{x['after']:.3f} ({x['after'] / x['before'] - 1:+.1%}) |" for x in losses)
        print(f"| {label} |", *cells, flush=True)


if __name__ == "__main__":
    main()
