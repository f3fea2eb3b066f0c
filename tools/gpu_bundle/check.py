#!/usr/bin/env python3
"""Checks traind on a GPU host that has PyTorch and no network.

Without a GPU, only the CPU half runs. Exits with 0 if no check failed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch

TORCH_VERSION = "@TORCH_VERSION@"
HERE = Path(__file__).resolve().parent
GPUS: int = torch.cuda.device_count()
SECONDS_PER_COMMAND = 120
FAMILIES = {
    "llama": [],
    # With dropout, whose masks are the same on every device.
    "gpt2": ["model.config={model_type: gpt2, n_embd: 128, n_layer: 2, n_head: 4}"],
}


class CheckError(Exception):
    pass


def run(binary: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        [HERE / "bin" / binary, *arguments],
        capture_output=True,
        text=True,
        timeout=SECONDS_PER_COMMAND,
    )
    if result.returncode != 0:
        raise CheckError(f"{binary}: code {result.returncode}\n{result.stdout}{result.stderr}")
    return result


@dataclass(frozen=True)
class Job:
    family: str
    device: str
    ranks: int
    optimizer: str = "adamw"


@dataclass(frozen=True)
class Result:
    losses: list[float]
    tokens_per_second: float
    log: str


@cache
def train(job: Job) -> Result:
    """Twenty steps of the example job, through a coordinator."""
    overrides = [
        *FAMILIES[job.family],
        f"resources={{device: {job.device}, ranks: {job.ranks}}}",
        "data.packing_ratio=3",
        f"trainer={{optimizer: {{type: {job.optimizer}}}, learning_rate: 1e-3}}",
        f"trainer.batch_size={max(4, GPUS)}",
        "trainer.train_steps=20",
    ]
    flags = [part for override in overrides for part in ("--set", override)]
    with tempfile.TemporaryDirectory() as folder:
        spec = str(HERE / "examples/from_scratch.yaml")
        try:
            log = run("trainctl", "run", spec, "--output-dir", folder, *flags).stderr
        except (CheckError, subprocess.TimeoutExpired) as error:
            logs = "".join(path.read_text() for path in Path(folder).glob("logs/*"))
            raise CheckError(f"{error}\n{logs}") from error
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines]
    warm = steps[2:]
    speed = sum(step["tokens"] for step in warm) / sum(step["step_seconds"] for step in warm)
    return Result([step["loss"] for step in steps], speed, log)


def compare(job: Job, backend: str, reference: Job, tolerance: float) -> str:
    result, expected = train(job), train(reference)
    if backend not in result.log:
        raise CheckError(f"the job did not use {backend}:\n{result.log}")
    gap = max(abs(a - b) for a, b in zip(result.losses, expected.losses, strict=True))
    if not gap <= tolerance or not result.losses[-1] < result.losses[0]:
        raise CheckError(f"the losses are {result.losses}, and expected were {expected.losses}")
    return f"losses within {gap:.1e}; {result.tokens_per_second:.0f} tokens/s"


def check_kernels() -> str:
    output = run("gpu_test").stdout
    if "SKIPPED" in output:
        raise CheckError(output)
    return f"{output.count('[       OK ]')} kernels give the reference's bits"


def least_seconds(task: Callable[[], object], device: str) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        task()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def time_optimizers(device: str) -> str:
    elements = 1 << (28 if device == "cuda" else 24)
    ours = json.loads(run("optimizer_step", device, str(elements)).stdout)
    parameter = torch.zeros(elements, device=device, requires_grad=True)
    parameter.grad = torch.randn_like(parameter)
    peer = least_seconds(torch.optim.AdamW([parameter], fused=True).step, device)
    return f"torch's fused fp32 AdamW takes {peer / elements * 1e9:.4f} ns a parameter" + "".join(
        f"\n        {name}: {peer / seconds:.2f} times as fast" for name, seconds in ours.items()
    )


def plan_checks() -> dict[str, Callable[[], str]]:
    # Device, ranks, and the backend that the job must choose.
    layouts = [("cpu", 2, "Gloo")]
    checks: dict[str, Callable[[], str]] = {}
    if GPUS > 0:
        checks["CUDA kernels"] = check_kernels
        layouts.append(("cuda", GPUS, "NCCL"))
    if GPUS == 1:
        layouts.append(("cuda", 2, "Gloo"))
    for device, ranks, backend in layouts:
        where = f"on {ranks} {device} ranks ({backend})"
        for family in FAMILIES:
            checks[f"{family} {where} against one CPU rank"] = partial(
                compare, Job(family, device, ranks), backend, Job(family, "cpu", 1), 1e-3
            )
        # 8-bit runs that sum in different orders drift apart.
        checks[f"paged_adamw_8bit {where} against one CPU rank"] = partial(
            compare,
            Job("llama", device, ranks, "paged_adamw_8bit"),
            backend,
            Job("llama", "cpu", 1, "adamw_8bit"),
            5e-2,
        )
    for device in dict.fromkeys(layout[0] for layout in layouts):
        checks[f"optimizer timings on {device}"] = partial(time_optimizers, device)
    return checks


def main() -> int:
    if torch.__version__.split("+")[0] != TORCH_VERSION:
        sys.exit(f"This bundle needs torch {TORCH_VERSION}, not {torch.__version__}.")
    package = Path(torch.__file__).parent
    folders = [package / "lib", *package.parent.glob("nvidia/*/lib")]
    inherited = os.environ.get("LD_LIBRARY_PATH", "")
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [*map(str, folders), inherited]))
    os.environ.pop("TRAIND_CONFIG", None)
    print(f"{GPUS} x {torch.cuda.get_device_name()}" if GPUS else "No GPU: the CPU half only")

    start = time.monotonic()
    checks = plan_checks()
    failed = 0
    with tempfile.TemporaryDirectory() as cache_folder:
        os.environ["XDG_CACHE_HOME"] = cache_folder
        for name, check in checks.items():
            try:
                print(f"ok      {name}: {check()}", flush=True)
            except (CheckError, subprocess.TimeoutExpired) as error:
                failed += 1
                print(f"FAILED  {name}: {error}", flush=True)
    print(f"Took {time.monotonic() - start:.0f} s")
    print(f"{len(checks) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
