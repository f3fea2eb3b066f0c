"""Compares QLoRA with bitsandbytes and PEFT: the rounding, twenty steps, and the exports.

Run it with `make parity`. Its arguments are the hub ids of the models to try.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import bitsandbytes
import torch
from four_bit_models import load_in_4_bits
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]
STEPS, ROWS, LEARNING_RATE = 20, 2, 2e-4
LOSS_TOLERANCE = 1e-3
LOGITS_TOLERANCE = 1e-4
NF4 = {"bnb_4bit_quant_type": "nf4"}


class Traind:
    """Runs jobs that differ in their `model` and their `trainer`, in one folder."""

    def __init__(self, folder: Path, tokenizer: str) -> None:
        self.folder, self.tokenizer = folder, tokenizer

    def call(self, *command: str | Path, model: dict[str, Any], **trainer: Any) -> str:
        spec = {
            "model": {"tokenizer": self.tokenizer, "dropout": 0, **model},
            "data": {
                "max_seq_len": 128,
                "packing_ratio": 1,
                "train": [{"path": str(ROOT / "examples/data/orders.jsonl")}],
            },
            "trainer": {
                "optimizer": {"type": "adamw", "weight_decay": 0},
                "learning_rate": LEARNING_RATE,
                "schedule": {"type": "constant", "warmup_fraction": 0},
                "batch_size": ROWS,
                "train_steps": STEPS,
                **trainer,
            },
            "output": {"dtype": "fp32"},
            "resources": {"device": "cpu"},
        }
        path = self.folder / "job.json"
        path.write_text(json.dumps(spec))
        line: list[str | Path] = [ROOT / "bin/trainctl", *command, path]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    def train(self, name: str, model: dict[str, Any], **trainer: Any) -> Path:
        self.call("run", "--output-dir", self.folder / name, model=model, **trainer)
        return self.folder / name


def count_differences(merged: Path, peer: Any) -> tuple[int, int]:
    """Counts the dequantised weights that differ in any bit, and all of them."""
    ours = load_file(merged / "model.safetensors")
    different = total = 0
    for name, module in peer.named_modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            weight = module.weight
            theirs = bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state)
            if peer.config.model_type == "gpt2":
                theirs = theirs.t()
            different += int((ours[f"{name}.weight"] != theirs).sum())
            total += theirs.numel()
    return different, total


def train_peer(model: Any, examples: list[dict[str, list[int]]]) -> list[float]:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=LEARNING_RATE, weight_decay=0)
    losses = []
    for step in range(STEPS):
        rows = examples[step * ROWS : (step + 1) * ROWS]
        trained = [sum(label != -100 for label in row["labels"][1:]) for row in rows]
        optimizer.zero_grad()
        total = 0.0
        for row, count in zip(rows, trained, strict=True):
            inputs = {key: torch.tensor([row[key]]) for key in ("input_ids", "labels")}
            loss = model(**inputs).loss * count / sum(trained)
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        losses.append(total)
    return losses


def check(hub_id: str, published: bool, folder: Path) -> bool:
    """With `published`, both start from a checkpoint that bitsandbytes has saved."""
    base = {"from": hub_id, "quantize": "nf4"}
    if published:
        saved = folder / "published"
        load_in_4_bits(hub_id, **NF4, bnb_4bit_use_double_quant=True).save_pretrained(saved)
        base = {"from": str(saved)}

    def load_base() -> Any:
        return load_in_4_bits(base["from"], **({} if published else NF4))

    traind = Traind(folder, hub_id)
    # A step that changes nothing gives the first adapter, and the rounded base.
    lora = {"lora": {"merge": True}}
    start = traind.train("start", base | lora, learning_rate=0, train_steps=1)
    different, total = count_differences(start / "model", load_base())

    end = traind.train("end", base | lora)
    ours = [json.loads(line)["loss"] for line in (end / "metrics.jsonl").read_text().splitlines()]
    shown = traind.call("data", "show", "-o", "json", f"--limit={STEPS * ROWS}", model=base | lora)
    examples = list(map(json.loads, shown.splitlines()))
    peer = PeftModel.from_pretrained(load_base(), start / "adapter", is_trainable=True)
    theirs = train_peer(peer.train(), examples)
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))

    ids = torch.tensor([examples[0]["input_ids"]])
    with torch.no_grad():
        adapted = PeftModel.from_pretrained(load_base(), end / "adapter").train()(ids).logits
        merged = AutoModelForCausalLM.from_pretrained(end / "model").eval()(ids).logits
    error = float((merged - adapted).norm() / adapted.norm())
    print(
        f"{hub_id}, {'a published checkpoint' if published else 'rounded here'}:",
        f"{different} of {total} weights differ; the losses fall from {ours[0]:.3f} to",
        f"{ours[-1]:.3f} and are within {gap:.1e} of PEFT's; the merged model's logits are",
        f"within {error:.1e} of the adapter's in PEFT",
    )
    return different == 0 < total and gap < LOSS_TOLERANCE and error < LOGITS_TOLERANCE


def main() -> int:
    results = []
    for hub_id in sys.argv[1:]:
        for published in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                results.append(check(hub_id, published, Path(folder)))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
