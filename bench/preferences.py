"""Times DPO against the forms of TRL's DPOTrainer, and compares their peak memory.

`make bench` runs it, with the path of trainctl and GSM8K. docs/objectives.md has the method and
the figures. Each time includes the reference model's passes.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from training_runs import fast_peer_environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS, MAX_LENGTH, LEARNING_RATE = 8, 1024, 1e-6
# The first steps are not timed, as they allocate and compile.
WARM_STEPS = 2
LORA = {"r": 16, "alpha": 32}
# A form is its precision, the pairs of a micro-batch, and any of `precomputed` and `compiled`.
FORMS = [
    "fp32-2",
    "autocast-8",
    "autocast-2",
    "bf16-8",
    "bf16-2",
    "bf16-1",
    "bf16-2-precomputed",
    "bf16-2-compiled",
]


def write_pairs(answers: Path, count: int, path: Path) -> None:
    """A question's own answer is the chosen one, and that of the next question is rejected."""
    rows = [json.loads(line) for line in answers.read_text().splitlines()[: count + 1]]
    with path.open("w") as file:
        for row, other in zip(rows, rows[1:], strict=False):
            pair = {
                "prompt": [{"role": "user", "content": row["question"]}],
                "chosen": [{"role": "assistant", "content": row["answer"]}],
                "rejected": [{"role": "assistant", "content": other["answer"]}],
            }
            print(json.dumps(pair), file=file)


def be_peer(form: str, lora: bool, pairs: Path, steps: int) -> None:
    """Prints the seconds of a step and the peak memory, as JSON."""
    import peft
    import torch
    import transformers
    from trl_trainers import make_trainer

    precision, micro_batch, *options = form.split("-")
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32

    def load() -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)

    parts = {"model": load(), "processing_class": transformers.AutoTokenizer.from_pretrained(MODEL)}
    if lora:
        parts["peft_config"] = peft.LoraConfig(
            r=LORA["r"], lora_alpha=LORA["alpha"], target_modules="all-linear"
        )
    elif "precomputed" not in options:
        parts["ref_model"] = load()
    if "compiled" in options:
        # The layers share one graph, which compiles many times faster than the whole model.
        for model in filter(None, (parts["model"], parts.get("ref_model"))):
            for layer in model.model.layers:
                layer.compile(dynamic=True)
    config = {
        "output_dir": str(pairs.parent / "trl"),
        "max_steps": steps,
        "max_length": MAX_LENGTH,
        "learning_rate": LEARNING_RATE,
        "per_device_train_batch_size": int(micro_batch),
        "gradient_accumulation_steps": PAIRS // int(micro_batch),
        "bf16": precision == "autocast",
        "optim": "adamw_torch_fused",
        "precompute_ref_log_probs": "precomputed" in options,
    }
    ends: list[float] = []

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.monotonic())

    rows = [json.loads(line) for line in pairs.read_text().splitlines()]
    start = time.monotonic()
    trainer = make_trainer({"type": "dpo"}, rows, config, callbacks=[Clock()], **parts)
    reference = time.monotonic() - start if "precomputed" in options else 0
    trainer.train()
    seconds = (ends[-1] - ends[WARM_STEPS - 1]) / (steps - WARM_STEPS) + reference / steps
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, peak]))


def run_peer(form: str, arguments: argparse.Namespace, pairs: Path, lora: bool) -> list[float]:
    command = [sys.executable, __file__, arguments.trainctl, pairs, "--be-peer", form]
    command += ["--steps", str(arguments.steps), "--methods", "lora" if lora else "full"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | fast_peer_environment()
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    result: list[float] = json.loads(done.stdout.splitlines()[-1])
    return result


def run_traind(
    precision: str, arguments: argparse.Namespace, pairs: Path, lora: bool
) -> list[float]:
    spec = {
        "model": {"from": MODEL} | ({"lora": LORA} if lora else {}),
        "data": {
            "max_seq_len": MAX_LENGTH,
            "packing_ratio": 1,
            "shuffle": False,
            "train": [{"path": str(pairs)}],
        },
        "trainer": {
            "objective": {"type": "dpo"},
            "precision": precision,
            "learning_rate": LEARNING_RATE,
            "batch_size": PAIRS,
            "train_steps": arguments.steps,
        },
        "resources": {"device": "cpu", "ranks": 1},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(spec))
        command = [arguments.trainctl, "run", folder / "job.json", "--output-dir", folder / "out"]
        log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        lines = (folder / "out/metrics.jsonl").read_text().splitlines()[WARM_STEPS:]
        peak = json.loads((folder / "out/summary.json").read_text())["peak_memory_bytes"]
    reference = float(re.findall(r"Scored them in ([\d.]+) s", log)[0])
    seconds = sum(json.loads(line)["step_seconds"] for line in lines) / len(lines)
    return [seconds + reference / arguments.steps, peak]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument("answers", type=Path, help="GSM8K, as JSON Lines")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--methods", nargs="+", choices=["full", "lora"], default=["full", "lora"])
    parser.add_argument("--forms", nargs="*", default=FORMS)
    parser.add_argument("--precisions", nargs="+", default=["bf16_mixed", "bf16"])
    parser.add_argument("--be-peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be_peer:
        be_peer(
            arguments.be_peer, arguments.methods == ["lora"], arguments.answers, arguments.steps
        )
        return
    print("| Method | Trainer | Seconds a step | Speed | Peak memory, MB | Memory |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        pairs = Path(folder) / "pairs.jsonl"
        write_pairs(arguments.answers, PAIRS * arguments.steps, pairs)
        for method in arguments.methods:
            lora = method == "lora"
            ours = {
                f"traind, `{p}`": run_traind(p, arguments, pairs, lora)
                for p in arguments.precisions
            }
            theirs = {f"TRL, `{f}`": run_peer(f, arguments, pairs, lora) for f in arguments.forms}
            least_seconds, its_peak = min((theirs or ours).values())
            for name, (seconds, peak) in (ours | theirs).items():
                print(
                    f"| {method} | {name} | {seconds:.2f} | {least_seconds / seconds:.2f} "
                    f"| {peak / 1e6:,.0f} | {peak / its_peak:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
