"""Measures sharded weights on a CPU: the memory of four ranks, and the speed of two.

`make bench` runs it, with the path of trainctl. docs/sharding.md has the method and the figures.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from training_contestants import Peer, Processor, Traind, select_peers
from training_runs import (
    HERE,
    Job,
    Outcome,
    finish,
    plan_and_run,
    read_steps,
    run_peer,
    run_traind,
    start,
    time_in_turns,
)

TEXT = HERE.parent / "examples/data/ledger.txt"
CORES = sorted(os.sched_getaffinity(0))
LLAMA = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
# Each has about 200M parameters. The tables of the second are larger than its layers.
MODELS = {
    "16 layers": LLAMA | {"num_hidden_layers": 16, "vocab_size": 512},
    "11 layers, 32,000 tokens": LLAMA | {"num_hidden_layers": 11, "vocab_size": 32000},
}


def write_model(config: dict[str, int], folder: Path) -> dict[str, str]:
    finish(
        start([sys.executable, HERE / "random_llama.py", folder, "cpu", json.dumps(config)], CORES)
    )
    return {"from": str(folder), "tokenizer": "bytes"}


def compare_memory(trainctl: str, name: str, model: dict[str, str]) -> None:
    # Every rank runs one row at a time, so all have the same activations.
    one = Job(model, TEXT, 128, examples=4, steps=1, device="cpu", cores=CORES, micro_batches=4)
    four = replace(one, ranks=4, micro_batches=1, shard_weights=True)
    for optimizer in ("adamw_8bit", "adamw"):
        _, alone, _ = plan_and_run(trainctl, one.spec(Traind("fp32", optimizer)))
        planned, summary, _ = plan_and_run(trainctl, four.spec(Traind("fp32", optimizer)))
        whole, peak = alone["peak_memory_bytes"], summary["peak_memory_bytes"]
        print(
            f"{name}, {optimizer}: one rank peaks at {whole / 1e6:.0f} MB, and the largest of four",
            f"at {peak / 1e6:.0f} MB ({peak / whole:.1%}; planned {planned / 1e6:.0f} MB)",
            flush=True,
        )


def compare_speed(arguments: argparse.Namespace, model: dict[str, str], peers: list[Peer]) -> None:
    count = arguments.micro_batches
    whole = Job(model, TEXT, 512, 4 * count, 3, "cpu", CORES, ranks=2, micro_batches=count)
    sharded = replace(whole, shard_weights=True)
    runs: dict[str, Callable[[], Outcome]] = {}
    for precision in arguments.precisions:
        traind = Traind(precision, "adamw")
        for word, job in [("whole", whole), ("sharded", sharded)]:
            runs[f"{traind}, {word}"] = partial(run_traind, arguments.trainctl, job, traind)
    steps = read_steps(arguments.trainctl, whole)
    for peer in peers:
        for form in arguments.fsdp:
            runs[f"FSDP2 {peer}, {form}"] = partial(run_peer, whole, steps, peer, f"--fsdp={form}")
    print(f"Two ranks, each with {count} x 1,024 tokens a step")
    time_in_turns(runs, arguments.rounds)


def main() -> None:
    processor = Processor.of(Path("/proc/cpuinfo").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument(
        "--parts", nargs="+", choices=["memory", "speed"], default=["memory", "speed"]
    )
    parser.add_argument("--precisions", nargs="+", default=["fp32", "bf16_mixed"])
    parser.add_argument("--peers", nargs="*", default=["padded"], help="as for training.py")
    parser.add_argument(
        "--fsdp", nargs="+", choices=["reshard", "keep"], default=["reshard", "keep"]
    )
    parser.add_argument("--micro-batches", type=int, default=1, help="of a rank of traind")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.pop("TRAIND_CONFIG", None)
    print(processor)
    with tempfile.TemporaryDirectory() as folder:
        models = {name: write_model(keys, Path(folder, name)) for name, keys in MODELS.items()}
        if "memory" in arguments.parts:
            for name, model in models.items():
                compare_memory(arguments.trainctl, name, model)
        if "speed" in arguments.parts:
            peers = select_peers(arguments.peers, "cpu", processor)
            compare_speed(arguments, models["16 layers"], peers)


if __name__ == "__main__":
    main()
