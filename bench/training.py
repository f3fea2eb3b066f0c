"""Trains with traind and with its peers in turn, on the same model, examples and cores.

`make bench` runs it; docs/performance.md gives the method. It fails if a peer does, or the
losses disagree.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from training_contestants import (
    PRECISIONS,
    Contestant,
    Peer,
    Processor,
    Traind,
    default_precisions,
    product_precision,
    select_peers,
)
from training_results import Contest
from training_runs import (
    HERE,
    Job,
    Outcome,
    RunError,
    finish,
    probe_products,
    read_steps,
    run_peer,
    run_traind,
    start,
)

CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# That of Llama 3.2 1B.
GPU_SHAPE = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
TINY_SHAPE = GPU_SHAPE | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
WORKLOADS = ["gsm8k", "text", "ranks"]
METHODS = ["full", "lora"]


@dataclass
class Referee:
    trainctl: str
    processor: Processor
    # In which the rates of products are probed.
    precisions: list[str]
    # By number of cores. The probe after one contest is also the one before the next.
    last_probes: dict[int, dict[str, Any]] = field(default_factory=dict)

    def compete(self, workload: str, job: Job, contestants: Sequence[Contestant]) -> Contest:
        steps = read_steps(self.trainctl, job)
        before = self.last_probes.get(len(job.cores)) or probe_products(job, self.precisions)
        outcomes: dict[Contestant, Outcome] = {}
        failures: dict[Contestant, str] = {}
        for one in contestants:
            if isinstance(one, Traind):
                outcomes[one] = run_traind(self.trainctl, job, one)
            else:
                try:
                    outcomes[one] = run_peer(job, steps, one)
                except RunError as error:
                    failures[one] = str(error)
                    print(f"Left out {one}: {error}", file=sys.stderr)
                    continue
            seconds = " ".join(f"{each:.3f}" for each in outcomes[one].seconds)
            print(f"{one}: steps of {seconds} s", flush=True)
        after = self.last_probes[len(job.cores)] = probe_products(job, self.precisions)
        contest = Contest(
            workload,
            job,
            json.loads(Path(job.model["from"], "config.json").read_text()),
            steps,
            outcomes,
            failures,
            self.processor,
            after["gpu"],
            [before["rates"], after["rates"]],
        )
        contest.show()
        return contest

    def compete_on_ranks(
        self, text: Job, ours: list[Traind], peers: list[Peer]
    ) -> Iterator[Contest]:
        ours = [each for each in ours if each.optimizer == ours[0].optimizer]
        # The rows of a text are equally long, so no other layout has less to do.
        peers = [peer for peer in peers if peer.layout == "padded"]
        alone = replace(text, cores=text.cores[:1], steps=min(3, text.steps))
        both = replace(alone, cores=text.cores[:2], ranks=2, examples=2 * alone.examples)
        yield (one := self.compete("ranks", alone, ours))
        yield (two := self.compete("ranks", both, [*ours, *peers]))
        for each in ours:
            speeds = [contest.figures_of(each)["tokens_per_second"] for contest in (one, two)]
            print(f"{each}: two ranks reach {speeds[1] / (2 * speeds[0]):.1%} of twice one rank")


def parse_arguments(processor: Processor) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument("--answers", type=Path, required=True, help="GSM8K's training set")
    parser.add_argument("--text", type=Path, required=True, help="a long plain text")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, choices=WORKLOADS)
    parser.add_argument(
        "--methods", nargs="+", default=METHODS, choices=METHODS, help="for gsm8k and text"
    )
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        help="traind's; by default all three, or without bf16 instructions fp32 and bf16_mixed, "
        "or on a GPU bf16_mixed",
    )
    parser.add_argument("--optimizers", nargs="+", default=["adamw", "adamw_8bit"], help="traind's")
    parser.add_argument(
        "--peers",
        nargs="*",
        help="each is a precision (fp32, autocast, bf16), a layout (padded, flattened, varlen, "
        "flex) and a mode (eager, compiled), joined by hyphens; a part that is left out stands "
        "for all that suit the machine",
    )
    parser.add_argument("--steps", type=int, help="the first quarter, or the first, is not timed")
    parser.add_argument("--examples", type=int, help="in a step of gsm8k; a text has a quarter")
    parser.add_argument("--json", type=Path, help="a file for the figures, rewritten at each table")
    parser.add_argument(
        "--random-model",
        choices=["1b", "tiny"],
        help=f"in place of {CPU_MODEL}; the tiny one only tries the benchmark out",
    )
    parser.add_argument("--tokenizer", default="bytes", help="for a random model")
    on_gpu = parser.parse_args().device == "cuda"
    parser.set_defaults(steps=16 if on_gpu else 5, examples=32 if on_gpu else 8)
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("--steps must be at least 2, as the first is not timed")
    if arguments.examples < 1:
        parser.error("--examples must be at least 1")
    arguments.precisions = arguments.precisions or default_precisions(arguments.device, processor)
    try:
        arguments.peers = select_peers(arguments.peers, arguments.device, processor)
    except ValueError as error:
        parser.error(f"--peers: {error}")
    return arguments


def find_model(arguments: argparse.Namespace, folder: str) -> dict[str, str]:
    """Downloads the model, or writes a random one into `folder`."""
    if not arguments.random_model:
        import huggingface_hub

        files = ["config.json", "generation_config.json", "model.safetensors", "*token*.json"]
        return {"from": huggingface_hub.snapshot_download(CPU_MODEL, allow_patterns=files)}
    shape = GPU_SHAPE
    if arguments.random_model == "tiny":
        shape = TINY_SHAPE | {"vocab_size": 257 if arguments.tokenizer == "bytes" else 50257}
    command = [sys.executable, HERE / "random_llama.py", folder, arguments.device]
    finish(start([*command, json.dumps(shape)], sorted(os.sched_getaffinity(0))))
    return {"from": folder, "tokenizer": arguments.tokenizer}


def run_workloads(
    arguments: argparse.Namespace, model: dict[str, str], processor: Processor
) -> Iterator[Contest]:
    on_gpu = arguments.device == "cuda"
    ours = [Traind(p, name) for p in arguments.precisions for name in arguments.optimizers]
    contestants = [*ours, *arguments.peers]
    precisions = {product_precision(one, arguments.device, processor) for one in contestants}
    referee = Referee(arguments.trainctl, processor, sorted(precisions))
    answers = Job(
        model,
        arguments.answers.resolve(),
        max_seq_len=1024,
        examples=arguments.examples,
        steps=arguments.steps,
        device=arguments.device,
        cores=sorted(os.sched_getaffinity(0)),
    )
    text = replace(answers, data=arguments.text.resolve(), examples=max(1, answers.examples // 4))
    for workload, job in [("gsm8k", answers), ("text", text)]:
        if workload in arguments.workloads:
            for method in arguments.methods:
                yield referee.compete(workload, replace(job, lora=method == "lora"), contestants)
    if "ranks" in arguments.workloads and not on_gpu and len(text.cores) > 1:
        yield from referee.compete_on_ranks(text, ours, arguments.peers)


def main() -> None:
    processor = Processor.of(Path("/proc/cpuinfo").read_text())
    arguments = parse_arguments(processor)
    os.environ.pop("TRAIND_CONFIG", None)
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for contest in run_workloads(arguments, find_model(arguments, folder), processor):
                tables.append(contest.figures())
                if arguments.json:
                    arguments.json.write_text(json.dumps(tables, indent=1) + "\n")
        except RunError as error:
            sys.exit(str(error))
    if not all(run["losses_agree"] for table in tables for run in table["runs"]):
        sys.exit("The losses disagree.")
    if any(table["failures"] for table in tables):
        sys.exit("A peer failed.")


if __name__ == "__main__":
    main()
