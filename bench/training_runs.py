"""Runs one contestant of training.py, each in processes of its own."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import process_tree
from training_contestants import Peer, Traind

HERE = Path(__file__).resolve().parent
LORA_RANK = 16
LORA = {"r": LORA_RANK, "alpha": 32, "dropout": 0, "target_modules": "all-linear"}
POLL_SECONDS = 0.005

Steps = list[list[dict[str, list[int]]]]


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    """Every step is `examples` examples, of which each rank runs its share in `micro_batches`."""

    # The keys of a spec's `model`. `from` is a folder.
    model: dict[str, str]
    data: Path
    max_seq_len: int
    examples: int
    steps: int
    device: str
    # That all its processes together may use.
    cores: Sequence[int]
    ranks: int = 1
    lora: bool = False
    # The peers ignore these two.
    micro_batches: int = 1
    shard_weights: bool = False

    @property
    def learning_rate(self) -> float:
        return 2e-4 if self.lora else 2e-5

    def spec(self, traind: Traind) -> dict[str, Any]:
        return {
            "model": {**self.model, **({"lora": LORA} if self.lora else {})},
            "data": {
                "max_seq_len": self.max_seq_len,
                "packing_ratio": 1,
                "train": [{"path": str(self.data)}],
            },
            "trainer": {
                "optimizer": {"type": traind.optimizer},
                "precision": traind.precision,
                "learning_rate": self.learning_rate,
                "schedule": {"type": "constant", "warmup_fraction": 0},
                "batch_size": self.examples,
                "micro_batch_size": self.examples // self.ranks // self.micro_batches,
                "shard_weights": self.shard_weights,
                # The job is killed in this extra step, so it writes no checkpoint and no model.
                "train_steps": self.steps + 1,
            },
            "resources": {"ranks": self.ranks, "device": self.device},
            # A restart would take steps back.
            "max_restarts": 0,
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


def probe_products(job: Job, precisions: Sequence[str]) -> dict[str, Any]:
    """What product_rate.py prints."""
    command = [sys.executable, HERE / "product_rate.py", job.device, *precisions]
    threads = str(len(job.cores))
    probe: dict[str, Any] = json.loads(finish(start(command, job.cores, OMP_NUM_THREADS=threads)))
    return probe


def read_steps(trainctl: str, job: Job) -> Steps:
    """The examples of each step, as traind reads them."""
    count = job.examples * job.steps
    with tempfile.NamedTemporaryFile("w", suffix=".json") as spec:
        print(json.dumps(job.spec(Traind("fp32", "adamw"))), file=spec, flush=True)
        command = [trainctl, "data", "show", spec.name, "-o", "json", "--limit", count]
        examples = [json.loads(line) for line in finish(start(command, job.cores)).splitlines()]
    if len(examples) < count:
        raise RunError(f"{job.data} has fewer than {count} examples")
    return [examples[i : i + job.examples] for i in range(0, count, job.examples)]


def run_traind(trainctl: str, job: Job, traind: Traind) -> Outcome:
    """Steps are timed from outside, by when their lines appear in metrics.jsonl."""
    with tempfile.TemporaryDirectory() as folder:
        spec, metrics = Path(folder, "job.json"), Path(folder, "out/metrics.jsonl")
        spec.write_text(json.dumps(job.spec(traind)))
        launched = time.perf_counter()
        command = [trainctl, "run", spec, "--output-dir", metrics.parent]
        # The killed coordinator leaves its own temporary folder behind.
        process = start(command, job.cores, TMPDIR=folder)
        assert process.stderr is not None
        os.set_blocking(process.stderr.fileno(), False)
        ends: list[float] = []
        log = b""
        try:
            while len(ends) < job.steps:
                time.sleep(POLL_SECONDS)
                ended = process.poll() is not None
                log += read_available(process.stderr.fileno())
                lines = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
                ends += [time.perf_counter()] * (lines - len(ends))
                if ended and len(ends) < job.steps:
                    text = log.decode(errors="replace").strip()
                    raise RunError(f"code {process.returncode}: {text[-2000:]}")
        finally:
            if process.poll() is None:
                process_tree.kill([process.pid, *process_tree.descendants(process.pid)])
            process.wait()
        steps = [json.loads(line) for line in metrics.read_text().splitlines()[: job.steps]]
    begun = ends[0] - steps[0]["step_seconds"]
    starts = [begun, *ends][: job.steps]
    return Outcome(
        # A loss that is not finite is a string.
        losses=[float(step["loss"]) for step in steps],
        seconds=[end - start for start, end in zip(starts, ends, strict=False)],
        peak_bytes=int(steps[-1]["peak_memory_bytes"]),
        metrics=steps,
        seconds_to_first_step=begun - launched,
    )


def read_available(pipe: int) -> bytes:
    try:
        return os.read(pipe, 1 << 16)
    except BlockingIOError:
        return b""


def fast_peer_environment(on_cpu: bool = True) -> dict[str, str]:
    """The variables, besides those of this process, with which PyTorch is fastest."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "traind/inductor")
    env = {
        # Huge pages, which traind asks for too.
        "THP_MEM_ALLOC_ENABLE": "1",
        "TORCHINDUCTOR_CACHE_DIR": os.environ.get("TORCHINDUCTOR_CACHE_DIR", str(cache)),
    }
    if on_cpu:
        # A pool of compilers would start up on the cores that are being timed.
        env["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # glibc gives freed tensors back to the kernel, and each step then faults them in again.
    # The GPU bundle has no environments, and needs no other allocator.
    ensure = HERE.parent / "tools/env/ensure.sh"
    if on_cpu and ensure.exists():
        found = subprocess.run([ensure, "tcmalloc"], check=True, stdout=subprocess.PIPE, text=True)
        library = f"{found.stdout.strip()}/lib/libtcmalloc_minimal.so"
        env["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {library}"
    return env


def peer_environment(job: Job) -> dict[str, str]:
    return fast_peer_environment(job.device == "cpu") | {
        "WORLD_SIZE": str(job.ranks),
        "OMP_NUM_THREADS": str(len(job.cores) // job.ranks),
        "GLOO_SOCKET_IFNAME": "lo",
    }


def run_peer(job: Job, steps: Steps, peer: Peer, *flags: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "steps.json").write_text(json.dumps(steps))
        command = [sys.executable, HERE / "training_peer.py", job.model["from"]]
        command += [f"{folder}/steps.json", f"--meeting={folder}/meeting"]
        command += [f"--device={job.device}", f"--learning-rate={job.learning_rate}"]
        command += [f"--precision={peer.precision}", f"--layout={peer.layout}", *flags]
        command += ["--compile"] if peer.mode == "compiled" else []
        command += [f"--lora={json.dumps(LORA)}"] if job.lora else []
        env = peer_environment(job)
        ranks = [start(command, job.cores, RANK=str(rank), **env) for rank in range(job.ranks)]
        try:
            results = [json.loads(finish(rank).splitlines()[-1]) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    peak = max(result["peak_bytes"] for result in results)
    return Outcome(results[0]["losses"], results[0]["seconds"], peak)


def plan_and_run(trainctl: str, spec: dict[str, Any]) -> tuple[int, Any, list[Any]]:
    """Runs a job to its end, and returns the planned peak, the summary and each step's metrics."""
    with tempfile.TemporaryDirectory() as folder:
        path, output = Path(folder, "job.json"), Path(folder, "out")
        path.write_text(json.dumps(spec))
        cores = sorted(os.sched_getaffinity(0))
        plan, result = (
            json.loads(finish(start([trainctl, *command, path, "-o", "json"], cores)))
            for command in (["plan"], ["run", "--output-dir", str(output)])
        )
        steps = list(map(json.loads, (output / "metrics.jsonl").read_text().splitlines()))
    return plan["peak_memory_bytes"], result["summary"], steps


def time_in_turns(runs: dict[str, Callable[[], Outcome]], rounds: int) -> None:
    """Prints each run's step times. They take turns, because a shared machine's speed drifts."""
    outcomes: dict[str, list[Outcome]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            outcomes[name].append(run())
    for name, all_rounds in outcomes.items():
        seconds = [each for outcome in all_rounds for each in outcome.seconds[1:]]
        print(
            f"  {name:52} median {statistics.median(seconds):5.2f} s, best {min(seconds):5.2f} s,",
            f"{all_rounds[0].peak_bytes / 1e6:5.0f} MB, last loss {all_rounds[0].losses[-1]:.4f}",
            flush=True,
        )
