"""Runs one contestant of training.py, each in processes of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
LEARNING_RATE = 2e-5
POLL_SECONDS = 0.005


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    """Every step is `examples` examples, which each rank runs as one micro-batch."""

    model: dict[str, str]
    data: Path
    max_seq_len: int
    examples: int
    steps: int
    device: str
    # That all its processes together may use.
    cores: Sequence[int]
    ranks: int = 1

    def spec(self, optimizer: str) -> dict[str, Any]:
        return {
            "model": self.model,
            "data": {
                "max_seq_len": self.max_seq_len,
                "packing_ratio": 1,
                "train": [{"path": str(self.data)}],
            },
            "trainer": {
                "optimizer": {"type": optimizer},
                "learning_rate": LEARNING_RATE,
                "schedule": {"type": "constant", "warmup_fraction": 0},
                "batch_size": self.examples,
                "micro_batch_size": self.examples // self.ranks,
                "train_steps": self.steps,
            },
            "resources": {"ranks": self.ranks, "device": self.device},
        }


@dataclass(frozen=True)
class Outcome:
    losses: list[float]
    seconds: list[float]
    peak_bytes: int
    # The rest are traind's alone.
    metrics: list[dict[str, Any]] = field(default_factory=list)
    seconds_to_first_step: float = 0


def start(command: Sequence[object], cores: Sequence[int], **env: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        list(map(str, command)),
        env=os.environ | env,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process: subprocess.Popen[str]) -> str:
    output, errors = process.communicate()
    if process.returncode != 0:
        raise RunError(f"code {process.returncode}: {errors.strip()[-2000:]}")
    return output


def product_rates(job: Job) -> dict[str, float]:
    command = [sys.executable, HERE / "product_rate.py", job.device]
    threads = str(len(job.cores))
    rates: dict[str, float] = json.loads(finish(start(command, job.cores, OMP_NUM_THREADS=threads)))
    return rates


def read_steps(trainctl: str, job: Job) -> list[list[dict[str, list[int]]]]:
    """The examples of each step, as traind reads them."""
    count = job.examples * job.steps
    with tempfile.NamedTemporaryFile("w", suffix=".json") as spec:
        print(json.dumps(job.spec("adamw")), file=spec, flush=True)
        command = [trainctl, "data", "show", spec.name, "-o", "json", "--limit", count]
        examples = [json.loads(line) for line in finish(start(command, job.cores)).splitlines()]
    if len(examples) < count:
        raise RunError(f"{job.data} has fewer than {count} examples")
    return [examples[i : i + job.examples] for i in range(0, count, job.examples)]


def run_traind(trainctl: str, job: Job, optimizer: str) -> Outcome:
    """Steps are timed from outside, by when their lines appear in metrics.jsonl."""
    with tempfile.TemporaryDirectory() as folder:
        spec, metrics = Path(folder, "job.json"), Path(folder, "out/metrics.jsonl")
        spec.write_text(json.dumps(job.spec(optimizer)))
        launched = time.perf_counter()
        command = [trainctl, "run", spec, "--output-dir", metrics.parent, "-o", "json"]
        process = start(command, job.cores)
        ends: list[float] = []
        while len(ends) < job.steps and process.poll() is None:
            time.sleep(POLL_SECONDS)
            lines = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            ends += [time.perf_counter()] * (lines - len(ends))
        summary = json.loads(finish(process))["summary"]
        steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    begun = ends[0] - steps[0]["step_seconds"]
    return Outcome(
        losses=[step["loss"] for step in steps],
        seconds=[end - before for before, end in zip([begun, *ends], ends, strict=False)],
        peak_bytes=summary["peak_memory_bytes"],
        metrics=steps,
        seconds_to_first_step=begun - launched,
    )


def run_peer(job: Job, steps: object, flags: Sequence[str]) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "steps.json").write_text(json.dumps(steps))
        command = [sys.executable, HERE / "training_peer.py", job.model["from"]]
        command += [f"{folder}/steps.json", f"--meeting={folder}/meeting", *flags]
        command += [f"--device={job.device}", f"--learning-rate={LEARNING_RATE}"]
        env = {
            "WORLD_SIZE": str(job.ranks),
            "OMP_NUM_THREADS": str(len(job.cores) // job.ranks),
            "GLOO_SOCKET_IFNAME": "lo",
            # Huge pages, which traind asks for too.
            "THP_MEM_ALLOC_ENABLE": "1",
        }
        ranks = [start(command, job.cores, RANK=str(rank), **env) for rank in range(job.ranks)]
        try:
            results = [json.loads(finish(rank).splitlines()[-1]) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    peak = max(result["peak_bytes"] for result in results)
    return Outcome(results[0]["losses"], results[0]["seconds"], peak)
