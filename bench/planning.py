"""Compares the peak memory that `trainctl plan` expects with that of the job's run.

`make bench` runs it, with the path of trainctl.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parents[1] / "examples/data"
SPEC = {
    "model": {"from": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "data": {"max_seq_len": 512, "train": [{"path": str(DATA / "ledger.txt")}]},
    "trainer": {"batch_size": 2, "train_steps": 2},
    "resources": {"device": "cpu"},
}


def fresh(family: str, width: int, layers: int) -> str:
    config = {"model_type": family, "hidden_size": width, "num_hidden_layers": layers}
    config |= {"num_attention_heads": 8, "num_key_value_heads": 4, "intermediate_size": 3 * width}
    return "model=" + json.dumps({"config": config})


GPT2 = "model.from=openai-community/gpt2"
ORDERS = f"data.train.0.path={DATA / 'orders.jsonl'}"
JOBS = {
    "Llama 3M, 256 tokens": [fresh("llama", 256, 4), "data.max_seq_len=256"],
    "Qwen3 28M, 4,096 tokens": [fresh("qwen3", 512, 8), "data.max_seq_len=4096"],
    "The same, recomputed": [
        fresh("qwen3", 512, 8),
        "data.max_seq_len=4096",
        "trainer.recompute=true",
    ],
    "Mistral 200M, 128 tokens, bf16_mixed, 2 ranks": [
        fresh("mistral", 1024, 16),
        "data.max_seq_len=128",
        "trainer.precision=bf16_mixed",
        "resources.ranks=2",
    ],
    "Pythia 70M, short examples, lion": [
        "model.from=EleutherAI/pythia-70m",
        ORDERS,
        "data.packing_ratio=1",
        "trainer.optimizer.type=lion",
    ],
    "GPT-2, adamw, 2 ranks": [GPT2, "trainer.optimizer.type=adamw", "resources.ranks=2"],
    "GPT-2, paged_adamw within 64 MiB": [
        GPT2,
        "trainer.optimizer.type=paged_adamw",
        "trainer.paging.resident_limit=64MiB",
    ],
    "GPT-2, LoRA, 1,024 tokens, merged": [GPT2, "model.lora.merge=true", "data.max_seq_len=1024"],
    "SmolLM2": [],
    "SmolLM2, saving each step": ["checkpoint.every_steps=1", "data.max_seq_len=128"],
    "SmolLM2, LoRA": ["model.lora={dropout: 0.1}"],
    "SmolLM2, LoRA, 64 tokens, 2 ranks": [
        "model.lora={}",
        "data.max_seq_len=64",
        "resources.ranks=2",
    ],
}


def trainctl(*arguments: str) -> Any:
    result = subprocess.run([sys.argv[1], *arguments, "-o", "json"], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def main() -> None:
    os.environ.pop("TRAIND_CONFIG", None)
    print(f"{'':48}{'planned, MB':>12}{'measured':>10}{'error':>8}")
    for label, overrides in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            spec = Path(folder, "job.json")
            spec.write_text(json.dumps(SPEC))
            job = [str(spec), *(f"--set={item}" for item in overrides)]
            planned = trainctl("plan", *job)["peak_memory_bytes"]
            summary = trainctl("run", *job, "--output-dir", f"{folder}/out")["summary"]
        peak = summary["peak_memory_bytes"]
        print(f"{label:48}{planned / 1e6:12.0f}{peak / 1e6:10.0f}{planned / peak - 1:+8.1%}")


if __name__ == "__main__":
    main()
