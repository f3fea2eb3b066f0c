"""Trains with traind and with its peers in turn, on the same model, examples and cores.

`make bench` runs it; docs/performance.md gives the method. It fails if a peer does, or the
losses disagree.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from training_runs import Job, Outcome, RunError, product_rates, read_steps, run_peer, run_traind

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
PEERS = {"flattened": [], "padded": ["--padded"], "compiled": ["--compile"], "flex": ["--flex"]}
# On a GPU, only flex attention spares a flattened row its mask. A CPU cannot train with it.
DEFAULT_PEERS = {
    "cpu": ["flattened", "padded", "compiled"],
    "cuda": ["flattened", "flex", "padded"],
}
WORKLOADS = ["gsm8k", "text", "ranks"]
# The losses of fp32 AdamW agree closely. Rounded products or state drift further.
TOLERANCE = {"cpu": 1e-3, "cuda": 5e-2}
TOLERANCE_OF_8_BITS = 5e-2
BASELINE = "traind, adamw"

Steps = list[list[dict[str, list[int]]]]


def useful_flops(config: Any, steps: Steps) -> int:
    """Of a Llama's products and causal attention, forward and backward, on real tokens."""
    queries = config.num_attention_heads * config.head_dim
    keys = config.num_key_value_heads * config.head_dim
    layer = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    total = 0
    for example in (example for step in steps for example in step):
        length = len(example["labels"])
        trained = sum(label >= 0 for label in example["labels"])
        attention = queries * length * (length + 1)
        total += config.num_hidden_layers * (layer * length + attention)
        total += config.vocab_size * config.hidden_size * trained
    return 6 * int(total)


@dataclass(frozen=True)
class Contest:
    job: Job
    steps: Steps
    outcomes: dict[str, Outcome]
    rates: dict[str, float]
    # The lesser of the best rates just before each run and just after: a sign of a busy host.
    rates_beside: dict[str, float]
    warm_up: int
    failed: list[str]

    def seconds(self, name: str) -> float:
        return sum(self.outcomes[name].seconds[self.warm_up :])

    def tokens_per_second(self, name: str) -> float:
        timed = self.steps[self.warm_up :]
        return sum(len(example["labels"]) for step in timed for example in step) / self.seconds(
            name
        )

    def loss_gap(self, name: str) -> float:
        pairs = zip(self.outcomes[name].losses, self.outcomes[BASELINE].losses, strict=True)
        return max(abs(a - b) for a, b in pairs)

    def agrees(self) -> bool:
        return all(
            self.loss_gap(name)
            <= (TOLERANCE_OF_8_BITS if "8bit" in name else TOLERANCE[self.job.device])
            for name in self.outcomes
        )

    def show(self, title: str) -> None:
        config = transformers.AutoConfig.from_pretrained(self.job.model["from"])
        flops = useful_flops(config, self.steps[self.warm_up :])
        limit = max(self.rates.values())
        tokens = sum(len(example["labels"]) for step in self.steps for example in step)
        print(f"\n{title}: {tokens // len(self.steps)} tokens a step, {len(self.job.cores)} cores")
        print(
            "GFLOP/s of products: " + ", ".join(f"{k} {v / 1e9:.0f}" for k, v in self.rates.items())
        )
        print(
            f"{'':26}{'tokens/s':>9}{'GFLOP/s':>9}{'share':>7}{'peak MB':>9}{'last loss':>11}"
            f"{'gap':>9}{'products':>10}"
        )
        for name, outcome in self.outcomes.items():
            rate = flops / self.seconds(name)
            print(
                f"{name:26}{self.tokens_per_second(name):9.1f}{rate / 1e9:9.1f}{rate / limit:7.1%}"
                f"{outcome.peak_bytes / 1e6:9.0f}{outcome.losses[-1]:11.5f}"
                f"{self.loss_gap(name):9.1e}{self.rates_beside[name] / 1e9:10.0f}"
            )
        for name in self.failed:
            print(f"{name:26}   failed")
        peers = [name for name in self.outcomes if not name.startswith("traind")]
        if peers:
            best = min(peers, key=self.seconds)
            print(f"{BASELINE}: {self.seconds(best) / self.seconds(BASELINE):.2f} times {best}")
        self.show_phases()

    def show_phases(self) -> None:
        ours = self.outcomes[BASELINE]
        phases = [step["phase_seconds"] for step in ours.metrics[self.warm_up :]]
        shares = {key: sum(p[key] for p in phases) / self.seconds(BASELINE) for key in phases[0]}
        print(f"{BASELINE}: " + ", ".join(f"{key} {share:.2%}" for key, share in shares.items()))
        print(f"Its first step began after {ours.seconds_to_first_step:.2f} s", flush=True)


def compete(trainctl: str, job: Job, optimizers: list[str], peers: list[str]) -> Contest:
    steps = read_steps(trainctl, job)
    runs: dict[str, Callable[[], Outcome]] = {
        f"traind, {name}": partial(run_traind, trainctl, job, name) for name in optimizers
    }
    for name in peers:
        label = "Transformers, DDP" if job.ranks > 1 else f"Transformers, {name}"
        runs[label] = partial(run_peer, job, steps, PEERS[name])
    outcomes, beside, probes = {}, {}, [product_rates(job)]
    for name, run in runs.items():
        try:
            outcomes[name] = run()
            print(f"{name}: {outcomes[name].seconds[-1]:.3f} s for the last step", flush=True)
        except RunError as error:
            if name.startswith("traind"):
                raise
            print(f"Left out {name}: {error}", file=sys.stderr)
        probes.append(product_rates(job))
        beside[name] = min(max(probe.values()) for probe in probes[-2:])
    # The limit is the best rate that anything reached, traind's own products included.
    rates = {name: max(probe[name] for probe in probes) for name in probes[0]}
    first = outcomes[BASELINE].metrics[0]
    rates["traind"] = first["useful_flops_per_second"] / first["share_of_peak"]
    failed = [name for name in runs if name not in outcomes]
    return Contest(job, steps, outcomes, rates, beside, max(1, job.steps // 4), failed)


def compete_on_ranks(trainctl: str, text: Job, peers: list[str]) -> list[Contest]:
    alone = replace(text, cores=text.cores[:1], steps=3)
    both = replace(alone, cores=text.cores[:2], ranks=2, examples=2 * alone.examples)
    one = compete(trainctl, alone, ["adamw"], [])
    one.show("Text, one rank")
    two = compete(trainctl, both, ["adamw"], [name for name in peers if name == "flattened"])
    two.show("Text, two ranks")
    share = two.tokens_per_second(BASELINE) / (2 * one.tokens_per_second(BASELINE))
    print(f"Two ranks reach {share:.1%} of twice one rank")
    return [one, two]


def write_random_llama(folder: Path, shape: dict[str, Any], device: str) -> None:
    torch.manual_seed(0)
    with torch.device(device):
        model: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape))
    model.to(torch.bfloat16).save_pretrained(folder)
    del model
    if device == "cuda":
        torch.cuda.empty_cache()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument("--answers", type=Path, required=True, help="GSM8K's training set")
    parser.add_argument("--text", type=Path, required=True, help="a long plain text")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, choices=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=PEERS)
    parser.add_argument(
        "--random-model",
        choices=["1b", "tiny"],
        help=f"in place of {CPU_MODEL}; the tiny one only tries the benchmark out",
    )
    parser.add_argument("--tokenizer", default="bytes", help="for a random model")
    arguments = parser.parse_args()
    if arguments.peers is None:
        arguments.peers = DEFAULT_PEERS[arguments.device]
    return arguments


def run_workloads(arguments: argparse.Namespace, model: dict[str, str]) -> list[Contest]:
    on_gpu = arguments.device == "cuda"
    answers = Job(
        model,
        arguments.answers.resolve(),
        max_seq_len=1024,
        examples=32 if on_gpu else 8,
        steps=16 if on_gpu else 5,
        device=arguments.device,
        cores=sorted(os.sched_getaffinity(0)),
    )
    text = replace(answers, data=arguments.text.resolve(), examples=8 if on_gpu else 2)
    contests = []
    for name, job in [("gsm8k", answers), ("text", text)]:
        if name in arguments.workloads:
            contests.append(
                compete(arguments.trainctl, job, ["adamw", "adamw_8bit"], arguments.peers)
            )
            contests[-1].show(job.data.name)
    if "ranks" in arguments.workloads and not on_gpu and len(text.cores) > 1:
        contests += compete_on_ranks(arguments.trainctl, text, arguments.peers)
    return contests


def main() -> None:
    arguments = parse_arguments()
    os.environ.pop("TRAIND_CONFIG", None)
    with tempfile.TemporaryDirectory() as folder:
        model = {"from": CPU_MODEL}
        if arguments.random_model:
            tiny = {"vocab_size": 50257, "hidden_size": 64, "intermediate_size": 128}
            tiny |= {"num_hidden_layers": 2, "num_attention_heads": 8}
            shape = GPU_SHAPE | tiny if arguments.random_model == "tiny" else GPU_SHAPE
            write_random_llama(Path(folder), shape, arguments.device)
            model = {"from": folder, "tokenizer": arguments.tokenizer}
        try:
            contests = run_workloads(arguments, model)
        except RunError as error:
            sys.exit(str(error))
    if not all(contest.agrees() for contest in contests):
        sys.exit("The losses disagree.")
    if any(contest.failed for contest in contests):
        sys.exit("A peer failed.")


if __name__ == "__main__":
    main()
