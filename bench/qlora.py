"""Measures QLoRA on a CPU: its speed against LoRA and PEFT, and its memory for a large model.

`make bench` runs it, with the path of trainctl. docs/qlora.md has the method and the figures.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from training_contestants import Peer, Processor, Traind, select_peers
from training_runs import (
    HERE,
    Job,
    Outcome,
    plan_and_run,
    read_steps,
    run_peer,
    run_traind,
    time_in_turns,
)

TEXT = HERE.parent / "examples/data/ledger.txt"
CORES = sorted(os.sched_getaffinity(0))
LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "dtype": "bfloat16",
}
TRAIND = Traind("bf16_mixed", "adamw_8bit")


def write_large_model(config: dict[str, Any], folder: Path) -> dict[str, str]:
    """Writes random weights, with a file for each tensor so that they are never all in memory."""
    llama = transformers.LlamaConfig(**config)
    llama.save_pretrained(folder)
    with torch.device("meta"):
        outline: Any = transformers.LlamaForCausalLM(llama)
    torch.manual_seed(0)
    files = {}
    for name, parameter in outline.named_parameters():
        values = torch.ones(parameter.shape, dtype=torch.bfloat16)
        if parameter.dim() > 1:
            values.uniform_(-0.03, 0.03)
        files[name] = f"{name}.safetensors"
        save_file({name: values}, folder / files[name])
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return {"from": str(folder), "tokenizer": "bytes"}


def compare_speed(arguments: argparse.Namespace, name: str, lora: Job, peers: list[Peer]) -> None:
    trainctl = arguments.trainctl
    qlora = replace(lora, model=lora.model | {"quantize": "nf4"})
    runs: dict[str, Callable[[], Outcome]] = {
        "traind, LoRA": partial(run_traind, trainctl, lora, TRAIND),
        "traind, QLoRA": partial(run_traind, trainctl, qlora, TRAIND),
    }
    steps = read_steps(trainctl, lora)
    for peer in peers:
        runs[f"PEFT {peer}, QLoRA"] = partial(run_peer, lora, steps, peer, "--nf4")
    print(f"{name}, {lora.examples * lora.max_seq_len} tokens a step")
    time_in_turns(runs, arguments.rounds)


def train_large_model(trainctl: str, folder: Path) -> None:
    model = write_large_model(LLAMA_3_8B, folder / "8b") | {"quantize": "nf4"}
    job = Job(model, TEXT, 512, examples=1, steps=2, device="cpu", cores=CORES, lora=True)
    spec = job.spec(TRAIND)
    spec["trainer"]["recompute"] = True
    planned, summary, steps = plan_and_run(trainctl, spec)
    peak = summary["peak_memory_bytes"]
    print(
        f"{summary['parameters'] / 1e9:.2f}B parameters peak at {peak / 1e6:.0f} MB, and the plan",
        f"says {planned / 1e6:.0f} MB ({planned / peak - 1:+.1%}). The steps:",
        ", ".join(f"loss {step['loss']:.3f} in {step['step_seconds']:.1f} s" for step in steps),
    )


def main() -> None:
    processor = Processor.of(Path("/proc/cpuinfo").read_text())
    parts = ["speed", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=parts, help="large writes 16 GB"
    )
    parser.add_argument("--peers", nargs="*", default=["padded"], help="as for training.py")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.pop("TRAIND_CONFIG", None)
    print(processor)
    with tempfile.TemporaryDirectory() as folder:
        if "speed" in arguments.parts:
            small = snapshot_download(
                "HuggingFaceTB/SmolLM2-135M-Instruct",
                allow_patterns=["*.json", "model.safetensors"],
            )
            job = Job({"from": small}, TEXT, 512, 2, steps=4, device="cpu", cores=CORES, lora=True)
            peers = select_peers(arguments.peers, "cpu", processor)
            compare_speed(arguments, "SmolLM2-135M", job, peers)
            config = LLAMA_3_8B | {"num_hidden_layers": 2, "vocab_size": 512}
            wide = replace(job, model=write_large_model(config, Path(folder, "wide")))
            for each in (wide, replace(wide, examples=1, max_seq_len=128)):
                compare_speed(arguments, "Two layers of Llama 3 8B", each, peers=[])
        if "large" in arguments.parts:
            train_large_model(arguments.trainctl, Path(folder))


if __name__ == "__main__":
    main()
