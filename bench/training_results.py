"""Turns the runs of training.py into figures, and prints them."""

import math
from dataclasses import dataclass
from typing import Any

from training_contestants import Contestant, Peer, Processor, Traind, product_precision
from training_runs import LORA_RANK, Job, Outcome, Steps

# The losses of fp32 AdamW agree closely. They drift further with rounded products or state, and
# between adapters, which start from different random numbers.
CLOSE = 1e-3
LOOSE = 5e-2
ROUNDED_FROM_MASTER = ("bf16_mixed", "autocast")

# FLOP/s by precision and library.
Rates = dict[str, dict[str, float]]


def useful_flops(config: dict[str, Any], steps: Steps, lora: bool) -> int:
    """Of a Llama's products and causal attention, forward and backward, on real tokens."""
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    head_dim = config.get("head_dim") or hidden // heads
    queries, keys = heads * head_dim, config["num_key_value_heads"] * head_dim
    # Each linear layer has `hidden` on one side, and this on the other.
    widths = [queries, keys, keys, queries, inner, inner, inner]
    # A weight is in three products, or in two if it needs no gradient.
    products = 2 if lora else 3
    for_a_token = layers * products * hidden * sum(widths)
    if lora:
        for_a_token += layers * 3 * LORA_RANK * sum(hidden + width for width in widths)
    total = 0
    for example in (example for step in steps for example in step):
        length = len(example["labels"])
        trained = sum(label >= 0 for label in example["labels"])
        total += for_a_token * length + layers * 3 * queries * length * (length + 1)
        total += products * config["vocab_size"] * hidden * trained
    return 2 * int(total)


def tolerances(job: Job, one: Contestant, baseline: Contestant) -> tuple[float, float]:
    """How far the loss may be from the baseline's at the first step, and after an update."""
    pair = [one, baseline]
    first = CLOSE if all(each.precision == "fp32" for each in pair) else LOOSE
    if isinstance(one, Peer) and one.precision == "bf16":
        # torch rounds each update to the nearest bf16, which loses most of the small ones.
        return first, math.inf
    adamw = all(isinstance(each, Peer) or each.optimizer == "adamw" for each in pair)
    return first, first if adamw and not job.lora else LOOSE


@dataclass(frozen=True)
class Contest:
    """One job, as each contestant ran it. The first is traind, and the baseline for the losses."""

    workload: str
    job: Job
    config: dict[str, Any]
    steps: Steps
    outcomes: dict[Contestant, Outcome]
    failures: dict[Contestant, str]
    processor: Processor
    gpu: str | None
    # From before the runs and after them. A difference is a sign of a busy host.
    probes: list[Rates]

    @property
    def warm_up(self) -> int:
        return max(1, self.job.steps // 4)

    def name(self, one: Contestant) -> str:
        if isinstance(one, Traind):
            return str(one)
        library = "PEFT" if self.job.lora else "Transformers"
        return f"{library} {'DDP ' if self.job.ranks > 1 else ''}{one}"

    def product_precision(self, one: Contestant) -> str:
        return product_precision(one, self.job.device, self.processor)

    def rates(self) -> Rates:
        """The best that each library reached, traind's own products included."""
        rates: Rates = {}

        def note(precision: str, library: str, rate: float) -> None:
            known = rates.setdefault(precision, {})
            known[library] = max(rate, known.get(library, 0))

        for probe in self.probes:
            for precision, libraries in probe.items():
                for library, rate in libraries.items():
                    note(precision, library, rate)
        for one, outcome in self.outcomes.items():
            for step in outcome.metrics:
                rate = step["useful_flops_per_second"] / step["share_of_peak"]
                note(self.product_precision(one), "traind", rate)
        return rates

    def seconds(self, one: Contestant) -> float:
        return sum(self.outcomes[one].seconds[self.warm_up :])

    def fastest_peer(self) -> Peer | None:
        peers = [one for one in self.outcomes if isinstance(one, Peer)]
        return min(peers, key=self.seconds, default=None)

    def baseline_of(self, one: Contestant) -> Contestant:
        """The run whose losses this one's must follow after the first step.

        Weights that are rounded from fp32 master weights stay as they are until the small updates
        add up to half a bf16 step. Such runs lag at first, so they are compared with each other.
        """
        if self.job.lora:
            return next(iter(self.outcomes))
        ours = [each for each in self.outcomes if isinstance(each, Traind)]
        lags = one.precision in ROUNDED_FROM_MASTER
        alike = (each for each in ours if (each.precision in ROUNDED_FROM_MASTER) == lags)
        return next(alike, ours[0])

    def figures_of(self, one: Contestant) -> dict[str, Any]:
        outcome, timed = self.outcomes[one], self.steps[self.warm_up :]
        baseline = self.baseline_of(one)
        pairs = zip(outcome.losses, self.outcomes[baseline].losses, strict=True)
        gaps = [abs(a - b) for a, b in pairs]
        # Before any update, all runs have the same weights.
        first_run = next(iter(self.outcomes))
        gaps[0] = abs(outcome.losses[0] - self.outcomes[first_run].losses[0])
        first, _ = tolerances(self.job, one, first_run)
        _, later = tolerances(self.job, one, baseline)
        finite = all(map(math.isfinite, gaps))
        rate = useful_flops(self.config, timed, self.job.lora) / self.seconds(one)
        figures = {
            "name": self.name(one),
            "tokens_per_second": count_tokens(timed) / self.seconds(one),
            "useful_flops_per_second": rate,
            "share": rate / max(self.rates()[self.product_precision(one)].values()),
            "peak_memory_bytes": outcome.peak_bytes,
            "losses": outcome.losses,
            "step_seconds": outcome.seconds,
            "loss_gap": max(gaps) if finite else math.nan,
            "losses_agree": finite and gaps[0] <= first and max(gaps) <= later,
        }
        if isinstance(one, Peer):
            return figures
        phases = [step["phase_seconds"] for step in outcome.metrics[self.warm_up :]]
        figures["phase_shares"] = {
            key: sum(phase[key] for phase in phases) / self.seconds(one) for key in phases[0]
        }
        figures["seconds_to_first_step"] = outcome.seconds_to_first_step
        if (peer := self.fastest_peer()) is not None:
            figures["times_fastest_peer"] = self.seconds(peer) / self.seconds(one)
            figures["share_of_its_memory"] = outcome.peak_bytes / self.outcomes[peer].peak_bytes
        in_fp32 = Traind("fp32", one.optimizer)
        if one != in_fp32 and in_fp32 in self.outcomes:
            figures["times_fp32"] = self.seconds(in_fp32) / self.seconds(one)
        return figures

    def figures(self) -> dict[str, Any]:
        """What `show` prints, and --json writes."""
        peer = self.fastest_peer()
        return {
            "workload": self.workload,
            "method": "lora" if self.job.lora else "full",
            "processor": self.processor.name,
            "bf16_instructions": self.processor.bf16_instructions,
            "gpu": self.gpu,
            "cores": len(self.job.cores),
            "ranks": self.job.ranks,
            "tokens_per_step": count_tokens(self.steps) // len(self.steps),
            "timed_steps": len(self.steps) - self.warm_up,
            "product_rates": self.rates(),
            "probes": self.probes,
            "fastest_peer": peer and self.name(peer),
            "runs": [self.figures_of(one) for one in self.outcomes],
            "failures": {self.name(one): error for one, error in self.failures.items()},
        }

    def show(self) -> None:
        figures = self.figures()
        title = "{workload}, {method}: {tokens_per_step} tokens a step, {timed_steps} timed steps"
        print("\n" + (title + ", {ranks} ranks, {cores} cores").format(**figures))
        print(f"{self.gpu}; the host is {self.processor.name}" if self.gpu else self.processor)
        for precision, libraries in self.rates().items():
            rates = ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in libraries.items())
            before, after = (max(probe[precision].values()) / 1e9 for probe in self.probes)
            print(
                f"GFLOP/s of {precision} products: {rates}; "
                f"the probe's best was {before:.0f} before the runs and {after:.0f} after"
            )
        print(
            f"{'':44}{'tokens/s':>9}{'GFLOP/s':>9}{'share':>7}{'peak MB':>9}{'last loss':>11}  gap"
        )
        for run in figures["runs"]:
            print(
                f"{run['name']:44}{run['tokens_per_second']:9.1f}"
                f"{run['useful_flops_per_second'] / 1e9:9.1f}{run['share']:7.1%}"
                f"{run['peak_memory_bytes'] / 1e6:9.0f}{run['losses'][-1]:11.5f}"
                f"  {run['loss_gap']:.1e}{'' if run['losses_agree'] else ', too large'}"
            )
        for name in figures["failures"]:
            print(f"{name:44}   failed")
        if figures["fastest_peer"]:
            print(f"The fastest peer is {figures['fastest_peer']}")
        for run in figures["runs"]:
            if "phase_shares" in run:
                show_traind(run)


def count_tokens(steps: Steps) -> int:
    return sum(len(example["labels"]) for step in steps for example in step)


def show_traind(run: dict[str, Any]) -> None:
    remarks = []
    if "times_fastest_peer" in run:
        remarks.append(
            f"{run['times_fastest_peer']:.2f} times the fastest peer, "
            f"in {run['share_of_its_memory']:.0%} of its memory"
        )
    if "times_fp32" in run:
        remarks.append(f"{run['times_fp32']:.2f} times its own fp32")
    remarks.append(f"the first step began after {run['seconds_to_first_step']:.2f} s")
    print(f"{run['name']}: {'; '.join(remarks)}")
    phases = ", ".join(f"{key} {share:.2%}" for key, share in run["phase_shares"].items())
    print(f"    {phases}", flush=True)
