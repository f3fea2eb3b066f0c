"""Times a step of every optimizer family beside its peers and a memory copy.

`make bench` runs it; docs/benchmarks.md gives the method. A peer that is not
installed, or does not run on the device, is named and left out.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

ROUNDS = 9
WARM_UP_STEPS = 2
TIMED_STEPS = 6
# What is slow gets fewer timed steps, and fewer turns.
SECONDS_PER_TURN = 1.0
SECONDS_IN_ALL = 2.5
COPY_BYTES = 8

Timer = Callable[[], list[float]]


@dataclass(frozen=True)
class Family:
    name: str
    # Its class in torch.optim, if it has one; bitsandbytes and torchao add "8bit".
    torch_class: str | None
    peer_class: str
    # Read and written for a parameter in a step, with fp32 and with 8-bit state.
    traffic: tuple[float, float]
    keys: dict[str, float] = field(default_factory=dict)


FAMILIES = [
    Family("adamw", "AdamW", "AdamW", (28, 16.06), {"weight_decay": 0.01}),
    Family("adam", "Adam", "Adam", (28, 16.06)),
    Family("sgd", "SGD", "SGD", (20, 14.03), {"momentum": 0.9}),
    Family("adagrad", "Adagrad", "Adagrad", (20, 14.03)),
    Family("rmsprop", "RMSprop", "RMSprop", (20, 14.03)),
    Family("lion", None, "Lion", (20, 14.03)),
    Family("lamb", None, "LAMB", (44, 26.09)),
    Family("lars", None, "LARS", (32, 23.05), {"momentum": 0.9}),
]

# Other forms of AdamW: a label, the type, and more keys of `trainer`.
FORMS: list[tuple[str, str, dict[str, Any]]] = [
    ("adamw_8bit, bf16_mixed", "adamw_8bit", {"precision": "bf16_mixed"}),
    ("adamw_8bit, bf16", "adamw_8bit", {"precision": "bf16"}),
    ("paged_adamw", "paged_adamw", {}),
    ("paged_adamw_8bit", "paged_adamw_8bit", {}),
    ("paged_adamw, streamed", "paged_adamw", {"paging": {"resident_limit": "12MiB"}}),
    ("paged_adamw_8bit, streamed", "paged_adamw_8bit", {"paging": {"resident_limit": "12MiB"}}),
]


class Bench:
    def __init__(self, binary: str, device: str) -> None:
        self.device = device
        self.tensors, self.elements = (16, 1 << 24) if device == "cuda" else (8, 1 << 22)
        sizes = [torch.get_num_threads(), self.tensors, self.elements]
        self.worker = subprocess.Popen(
            [binary, device, *map(str, sizes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.description = self.read_line()

    def read_line(self) -> str:
        assert self.worker.stdout is not None
        line: str = self.worker.stdout.readline()
        if not line:
            sys.exit(f"optimizer_step ended with code {self.worker.wait()}")
        return line.strip()

    def ours(self, optimizer: dict[str, Any], trainer: dict[str, Any]) -> list[float]:
        print(json.dumps({"optimizer": optimizer, **trainer}), file=self.worker.stdin, flush=True)
        return [float(seconds) for seconds in self.read_line().split()][WARM_UP_STEPS:]

    def time_steps(self, step: Callable[[], object]) -> list[float]:
        times: list[float] = []
        while len(times) < WARM_UP_STEPS + TIMED_STEPS:
            start = time.perf_counter()
            step()
            if self.device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
            if sum(times[WARM_UP_STEPS:]) > SECONDS_PER_TURN:
                break
        return times[WARM_UP_STEPS:]

    def random_tensors(self) -> list[torch.Tensor]:
        values = torch.randn(self.elements // 1024, 1024, device=self.device)
        return [values.clone() for _ in range(self.tensors)]

    def peer(self, module: str, name: str, **keys: Any) -> list[float]:
        make = getattr(importlib.import_module(module), name)
        parameters = self.random_tensors()
        for parameter, gradient in zip(parameters, self.random_tensors(), strict=True):
            parameter.requires_grad_().grad = gradient
        return self.time_steps(make(parameters, lr=1e-4, **keys).step)

    def copy(self) -> list[float]:
        source = torch.cat(self.random_tensors())
        return self.time_steps(partial(source.clone().copy_, source))

    def measure(self, timers: dict[str, Timer]) -> dict[str, float]:
        """Median nanoseconds a parameter. They take turns, so that drift hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in timers}
        for _ in range(ROUNDS):
            for name in [name for name in times if sum(times[name]) < SECONDS_IN_ALL]:
                try:
                    times[name] += timers[name]()
                except Exception as error:  # Peers raise every kind.
                    reason = f"{type(error).__name__}: {error}".splitlines()[0][:120]
                    print(f"left out {name}: {reason}", file=sys.stderr)
                    del times[name]
        count = self.tensors * self.elements
        return {name: statistics.median(each) / count * 1e9 for name, each in times.items()}

    def timers_for(self, family: Family) -> dict[str, Timer]:
        timers: dict[str, Timer] = {"copy": self.copy}
        for name in (family.name, family.name + "_8bit"):
            timers[name] = partial(self.ours, {"type": name, **family.keys}, {})
        keys: dict[str, Any] = {"weight_decay": 0, **family.keys}
        if family.torch_class is not None:
            # torch has no fused RMSProp.
            form = {"foreach" if family.name == "rmsprop" else "fused": True}
            timers["torch"] = partial(self.peer, "torch.optim", family.torch_class, **form, **keys)
        eight_bit = family.peer_class + "8bit"
        timers["bitsandbytes"] = partial(self.peer, "bitsandbytes.optim", eight_bit, **keys)
        if family.name.startswith("adam"):
            timers["torchao"] = partial(self.peer, "torchao.optim", eight_bit, **keys)
        if family.name == "adamw":
            for label, name, trainer in FORMS:
                timers[label] = partial(self.ours, {"type": name, **family.keys}, trainer)
        return timers


def print_row(cells: Iterable[str]) -> None:
    first, *rest = cells
    print(f"{first:28}" + "".join(f"{cell:>14}" for cell in rest), flush=True)


def report(family: Family, nanoseconds: dict[str, float]) -> None:
    peers = ("torch", "bitsandbytes", "torchao")
    traffic = dict(zip((family.name, family.name + "_8bit"), family.traffic, strict=True))
    for name, ours in nanoseconds.items():
        if name == "copy" or name in peers:
            continue
        ratios = [f"{nanoseconds[p] / ours:.2f}x" if p in nanoseconds else "-" for p in peers]
        share = traffic.get(name, 0) / ours / (COPY_BYTES / nanoseconds["copy"])
        print_row([name, f"{ours:.4f}", *ratios, f"{share:.0%}" if share else "-"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="bench/optimizer_step")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--family", action="append", choices=[f.name for f in FAMILIES])
    arguments = parser.parse_args()

    bench = Bench(arguments.binary, arguments.device)
    print(f"{bench.description}; {bench.tensors} tensors of {bench.elements} parameters")
    print("Speed as a multiple of each peer's, and traffic as a share of a copy's bandwidth")
    print_row(["", "ns/parameter", "torch fp32", "bitsandbytes", "torchao", "bandwidth"])
    for family in FAMILIES:
        if arguments.family is None or family.name in arguments.family:
            report(family, bench.measure(bench.timers_for(family)))
    bench.worker.communicate()


if __name__ == "__main__":
    main()
