"""Measures three of the newer families on a CPU: their speed against Transformers, and their plans.

`make bench` runs it, with the path of trainctl. docs/families.md has the method and the figures.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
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
# All but the first have fewer layers than the published model, and a vocabulary that takes about
# as large a share of the work.
SHAPES: dict[str, dict[str, Any]] = {
    "gemma3-270m": {
        "model_type": "gemma3_text",
        "hidden_size": 640,
        "intermediate_size": 2048,
        "num_hidden_layers": 18,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "sliding_window": 512,
        "vocab_size": 262144,
    },
    "gemma3-1b": {
        "model_type": "gemma3_text",
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "sliding_window": 512,
        "sliding_window_pattern": 3,
        "vocab_size": 30208,
    },
    # It also has half the width.
    "qwen3-moe-30b": {
        "model_type": "qwen3_moe",
        "hidden_size": 1024,
        "moe_intermediate_size": 384,
        "num_hidden_layers": 2,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "norm_topk_prob": True,
        "router_aux_loss_coef": 0.0,
        "vocab_size": 3072,
    },
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
        "tie_word_embeddings": True,
        "vocab_size": 41472,
    },
}


def write_model(shape: str, folder: Path, least_vocabulary: int) -> dict[str, str]:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**SHAPES[shape])
    config.vocab_size = max(config.vocab_size, least_vocabulary)
    automatic: Any = transformers.AutoModelForCausalLM
    automatic.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return {"from": str(folder), "tokenizer": "bytes"}


def compare(arguments: argparse.Namespace, shape: str, job: Job, peers: list[Peer]) -> None:
    traind = Traind(arguments.precision, "adamw_8bit")
    planned, summary, _ = plan_and_run(arguments.trainctl, replace(job, steps=1).spec(traind))
    peak = summary["peak_memory_bytes"]
    print(
        f"{shape}: {summary['parameters'] / 1e6:.0f}M parameters peak at {peak / 1e6:.0f} MB,",
        f"and the plan says {planned / 1e6:.0f} MB ({planned / peak - 1:+.1%})",
    )
    runs: dict[str, Callable[[], Outcome]] = {
        str(traind): partial(run_traind, arguments.trainctl, job, traind)
    }
    steps = read_steps(arguments.trainctl, job)
    forms = [[f"--experts={form}"] for form in arguments.experts] if "moe" in shape else [[]]
    for peer in peers:
        for flags in forms:
            runs[" ".join([str(peer), *flags])] = partial(run_peer, job, steps, peer, *flags)
    time_in_turns(runs, arguments.rounds)


def main() -> None:
    processor = Processor.of(Path("/proc/cpuinfo").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument(
        "--precision", default="bf16_mixed" if processor.bf16_instructions else "fp32"
    )
    parser.add_argument("--peers", nargs="*", default=["padded"], help="as for training.py")
    parser.add_argument(
        "--experts",
        nargs="+",
        default=["grouped_mm", "eager"],
        help="the peer's experts_implementation",
    )
    parser.add_argument("--answers", type=Path, help="GSM8K's training set, in place of a text")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.pop("TRAIND_CONFIG", None)
    print(processor)
    for shape in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            model = write_model(shape, Path(folder), 50304 if arguments.answers else 0)
            # The peers build no mask, so a row must fit Gemma's window.
            job = Job(model, TEXT, 512, 2, steps=4, device="cpu", cores=CORES)
            if arguments.answers:
                model["tokenizer"] = "openai-community/gpt2"
                job = replace(job, model=model, data=arguments.answers.resolve(), examples=8)
            compare(arguments, shape, job, select_peers(arguments.peers, "cpu", processor))


if __name__ == "__main__":
    main()
