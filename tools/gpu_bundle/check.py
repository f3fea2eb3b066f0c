#!/usr/bin/env python3
"""Checks traind on a GPU host that has PyTorch and no network.

It has two parts, so that each fits in ten minutes. Without a GPU, only the CPU half runs.
Further flags of the training part are those of bench/training.py. Exits with 0 if no check failed.
"""

import argparse
import contextlib
import json
import os
import signal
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
SECONDS_FOR_TIMINGS = 240
SECONDS_FOR_TRAINING = 570
FAMILIES = {
    "llama": [],
    # With dropout, whose masks are the same on every device unless flash attention draws them.
    "gpt2": ["model.config={model_type: gpt2, n_embd: 128, n_layer: 2, n_head: 4}"],
    "qwen3": [
        "model.config.model_type=qwen3",
        "model.config.use_sliding_window=true",
        "model.config.sliding_window=32",
        "model.config.max_window_layers=1",
    ],
    "gpt_neox": [
        "model.config={model_type: gpt_neox, hidden_size: 128, intermediate_size: 384,"
        " num_hidden_layers: 2, num_attention_heads: 4}"
    ],
    # On text that is new to the base, so that the adapter has something to learn.
    "lora": [
        "model={from: BASE, lora: {dropout: 0.1}}",
        f"data.train.0.path={HERE}/examples/data/ledger.txt",
    ],
    # 100M parameters.
    "large": [
        "model.config={model_type: llama, hidden_size: 1024, intermediate_size: 2720,"
        " num_hidden_layers: 8, num_attention_heads: 16}",
        "trainer.learning_rate=1e-4",
    ],
}
# Shards even one rank, so that one GPU runs NCCL's reduce-scatter and all-gather.
SHARDED = "shard_optimizer=true"
STREAMED = "paging.resident_limit=256KiB"
# A family, an optimizer, keys that a CPU rank gets too, keys that it does not, and the tolerance.
# Runs with rounded state or weights that sum in different orders drift apart.
VARIANTS = [
    ("llama", "paged_adamw", (), (SHARDED, STREAMED), 1e-3),
    ("llama", "paged_adamw_8bit", (), (), 5e-2),
    ("llama", "adamw", ("precision=bf16_mixed",), ("recompute=true",), 5e-2),
    ("qwen3", "adamw", ("precision=bf16_mixed",), (), 5e-2),
    ("gpt_neox", "adamw", ("precision=bf16_mixed",), (), 5e-2),
    ("lora", "adamw", ("precision=bf16_mixed",), (), 5e-2),
    ("gpt2", "lamb_8bit", ("precision=bf16_mixed",), (SHARDED,), 5e-2),
    ("llama", "paged_lion_8bit", ("precision=bf16",), (STREAMED,), 1e-1),
]


class CheckError(Exception):
    pass


def run(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        [HERE / "bin" / program, *arguments],
        capture_output=True,
        text=True,
        timeout=SECONDS_PER_COMMAND,
    )
    if result.returncode != 0:
        raise CheckError(f"{program}: code {result.returncode}\n{result.stdout}{result.stderr}")
    return result


def run_timings(command: list[str], seconds: int) -> None:
    """They print as they go. What they have started ends with them."""
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            if process.wait(seconds) != 0:
                raise CheckError("see above")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Job:
    family: str
    device: str
    ranks: int
    optimizer: str = "adamw"
    # Assignments under `trainer`.
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    losses: list[float]
    tokens_per_second: float
    log: str


@cache
def base_model() -> str:
    """The example job's output folder."""
    folder = f"{os.environ['XDG_CACHE_HOME']}/base"
    spec = str(HERE / "examples/from_scratch.yaml")
    run("trainctl", "run", spec, "--output-dir", folder, "--set=resources={device: cpu}")
    return folder


@cache
def train(job: Job) -> Result:
    """Twenty steps of the example job, through a coordinator."""
    overrides = [
        f"resources={{device: {job.device}, ranks: {job.ranks}}}",
        "data.packing_ratio=3",
        f"trainer={{optimizer: {{type: {job.optimizer}}}, learning_rate: 1e-3}}",
        f"trainer.batch_size={max(4, GPUS)}",
        "trainer.train_steps=20",
        "trainer.precision=fp32",
        *(key.replace("BASE", base_model()) for key in FAMILIES[job.family]),
        *(f"trainer.{key}" for key in job.keys),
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


def check_generation() -> str:
    command = ["generate", base_model(), "Send 12 red mugs to Oslo.", "--max-tokens=40"]
    texts = [run("trainctl", *command, f"--device={name}").stdout for name in ("cuda", "cpu")]
    if texts[0] != texts[1]:
        raise CheckError(f"the GPU wrote {texts[0]!r}, and the CPU {texts[1]!r}")
    return "the same text as on the CPU"


def check_kernels() -> str:
    output = run("gpu_test").stdout
    if "SKIPPED" in output:
        raise CheckError(output)
    return f"{output.count('[       OK ]')} tests find the reference's results"


def check_gradients() -> str:
    if GPUS:
        os.environ["TRAIND_TEST_NEEDS_GPU"] = "1"
    output = run("passes_test", "--gtest_filter=*OnAGpu*").stdout
    if not GPUS:
        return "not compared without a GPU; the program starts"
    families = output.count("[       OK ]")
    if families == 0:
        raise CheckError(f"no test ran:\n{output}")
    return f"{families} families have the CPU's gradients"


def time_optimizers(device: str) -> str:
    script, binary = HERE / "bench/optimizers.py", HERE / "bin/optimizer_step"
    # A CPU is too slow for all families.
    families = [] if device == "cuda" else ["--family=adamw"]
    command = [sys.executable, str(script), str(binary), f"--device={device}", *families]
    run_timings(command, SECONDS_FOR_TIMINGS)
    return "on an H100, adamw_8bit aims at 1.5x torch fp32 and 80% of the bandwidth"


def time_training(data: Path | None, flags: list[str]) -> str:
    """Without the public data sets, the examples' data stand in, as bytes."""
    command = [sys.executable, str(HERE / "bench/training.py"), str(HERE / "bin/trainctl")]
    command += ["--device=cuda", "--random-model=1b"] if GPUS else ["--random-model=tiny"]
    with tempfile.TemporaryDirectory() as folder:
        if data is not None:
            answers, text = data / "gsm8k_train.jsonl", data / "text_en_austen.txt"
            command.append(f"--tokenizer={data.resolve() / 'gpt2_tokenizer'}")
        else:
            answers, text = Path(folder, "orders.jsonl"), Path(folder, "prose.txt")
            for path, copies in [(answers, 4), (text, 100)]:
                path.write_text(copies * (HERE / "examples/data" / path.name).read_text())
        command += [f"--answers={answers}", f"--text={text}", *flags]
        run_timings(command, SECONDS_FOR_TRAINING)
    return "on an H100, traind aims at 1.5x Transformers and 50% of the rate of products"


def plan_checks() -> dict[str, Callable[[], str]]:
    # Device, ranks, and the backend that the job must choose.
    layouts = [("cpu", 2, "Gloo")]
    checks: dict[str, Callable[[], str]] = {"gradients": check_gradients}
    if GPUS > 0:
        checks["CUDA kernels"] = check_kernels
        checks["greedy generation"] = check_generation
        layouts.append(("cuda", GPUS, "NCCL"))
        # Of seven chunks, two are in unified memory and five stream.
        mixed = Job("large", "cuda", 1, "paged_adamw", ("paging.resident_limit=640MiB",))
        checks["unified and streamed state against resident state"] = partial(
            compare, mixed, "NCCL", Job("large", "cuda", 1), 1e-3
        )
    if GPUS == 1:
        layouts.append(("cuda", 2, "Gloo"))
    for device, ranks, backend in layouts:
        where = f"on {ranks} {device} ranks ({backend})"
        for family in ("llama", "gpt2"):
            checks[f"{family} {where} against one CPU rank"] = partial(
                compare, Job(family, device, ranks), backend, Job(family, "cpu", 1), 1e-3
            )
        for family, optimizer, both, own, tolerance in VARIANTS:
            checks[f"{' '.join([family, optimizer, *both, *own])} {where} against one CPU rank"] = (
                partial(
                    compare,
                    Job(family, device, ranks, optimizer, (*both, *own)),
                    backend,
                    Job(family, "cpu", 1, optimizer.removeprefix("paged_"), both),
                    tolerance,
                )
            )
    checks["optimizer timings"] = partial(time_optimizers, "cuda" if GPUS else "cpu")
    return checks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="checks", choices=["checks", "training"])
    parser.add_argument("--data", type=Path, help="the folder of the public data sets")
    arguments, flags = parser.parse_known_args()
    if flags and arguments.part != "training":
        parser.error(f"unknown arguments: {flags}")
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
    if arguments.part == "training":
        checks = {"training timings": partial(time_training, arguments.data, flags)}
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
