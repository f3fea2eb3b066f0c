"""What the bundle checks, and in which order."""

import importlib.metadata
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jobs import GPU_QUERY, HERE, TRAINCTL, Job, Jobs
from programs import CheckError, Supervisor

# By name. A check returns a line about what it found, or raises an exception.
Checks = dict[str, Callable[[], str]]


@dataclass(frozen=True)
class Variant:
    name: str
    family: str
    optimizer: str
    # Runs with rounded state or weights that sum in different orders drift apart.
    tolerance: float
    # Keys of `trainer` that the CPU's reference job gets too, and keys that it does not.
    shared_keys: tuple[str, ...] = ()
    own_keys: tuple[str, ...] = ()


MIXED = "precision=bf16_mixed"
# Shards even one rank, so that one GPU runs NCCL's reduce-scatter and all-gather.
SHARDED = "shard_optimizer=true"
SHARDED_WEIGHTS = "shard_weights=true"
ONE_ROW = ("micro_batch_size=1",)
STREAMED = "paging.resident_limit=256KiB"
PLAIN = [
    Variant("llama", "llama", "adamw", 1e-3),
    Variant("gpt2", "gpt2", "adamw", 1e-3),
    Variant("recompute", "llama", "adamw", 5e-2, (MIXED,), ("recompute=true",)),
    Variant("qwen3", "qwen3", "adamw", 5e-2, (MIXED,)),
    Variant("gpt_neox", "gpt_neox", "adamw", 5e-2, (MIXED,)),
    Variant("gemma2", "gemma2", "adamw", 5e-2, (MIXED,)),
    Variant("olmo2", "olmo2", "adamw", 5e-2, (MIXED,)),
    Variant("qwen3_5_moe", "qwen3_5_moe", "adamw", 5e-2, (MIXED,)),
    Variant("lora", "lora", "adamw", 5e-2, (MIXED,)),
    Variant("lamb_8bit", "gpt2", "lamb_8bit", 5e-2, (MIXED,), (SHARDED,)),
    Variant("shard_weights", "gpt2", "adamw", 1e-3, ONE_ROW, (SHARDED_WEIGHTS,)),
    Variant("shard_weights_bf16", "llama", "adamw_8bit", 5e-2, (MIXED,), (SHARDED_WEIGHTS,)),
    Variant("qlora", "qlora", "adamw", 1e-3),
    Variant("qlora_sharded", "qlora", "adamw", 5e-2, (MIXED, "recompute=true"), (SHARDED_WEIGHTS,)),
]
PAGED = [
    Variant("paged_adamw", "llama", "paged_adamw", 1e-3, (), (SHARDED, STREAMED)),
    Variant("paged_adamw_8bit", "llama", "paged_adamw_8bit", 5e-2),
    Variant("paged_lion_8bit", "llama", "paged_lion_8bit", 1e-1, ("precision=bf16",), (STREAMED,)),
]


def find_torch() -> str:
    """Puts PyTorch's libraries on the programs' path. Importing it could hang, so this does not."""
    wanted = (HERE / "torch_version").read_text().strip()
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CheckError(f"this bundle needs torch {wanted}, and there is none")
    version = importlib.metadata.version("torch")
    if version.split("+")[0] != wanted:
        raise CheckError(f"this bundle needs torch {wanted}, not {version}")
    package = Path(spec.origin).parent
    folders = [package / "lib", *package.parent.glob("nvidia/*/lib")]
    inherited = os.environ.get("LD_LIBRARY_PATH", "")
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [*map(str, folders), inherited]))
    return version


def find_gpus(supervisor: Supervisor) -> list[str]:
    output, _ = supervisor.run([*GPU_QUERY, "names"])
    names: list[str] = json.loads(output.splitlines()[-1])
    return names


def check_doctor(supervisor: Supervisor) -> str:
    # It may take a minute even when all is well.
    supervisor.run_aloud([TRAINCTL, "doctor"], 1.5 * supervisor.seconds)
    return "all is well"


def count_passes(output: str) -> int:
    passes = output.count("[       OK ]")
    if passes == 0 or "SKIPPED" in output:
        raise CheckError(f"not every test ran\n{output}")
    return passes


def check_kernels(supervisor: Supervisor) -> str:
    output, _ = supervisor.run([HERE / "bin/gpu_test"])
    return f"{count_passes(output)} tests find the reference's results"


def check_gradients(supervisor: Supervisor, on_gpu: bool) -> str:
    command = [HERE / "bin/passes_test", "--gtest_filter=*OnAGpu*"]
    if not on_gpu:
        supervisor.run(command, CUDA_VISIBLE_DEVICES="")
        return "not compared without a GPU; the program starts"
    output, _ = supervisor.run(command, TRAIND_TEST_NEEDS_GPU="1")
    return f"{count_passes(output)} families have the CPU's gradients"


def comparisons(
    jobs: Jobs, variants: list[Variant], device: str, ranks: int, backend: str
) -> Checks:
    """Each variant against one CPU rank."""
    prefix = "cpu" if device == "cpu" else backend.lower()
    return {
        f"{prefix}/{each.name}": partial(
            jobs.compare,
            Job(each.family, device, ranks, each.optimizer, each.shared_keys + each.own_keys),
            backend,
            Job(each.family, "cpu", 1, each.optimizer.removeprefix("paged_"), each.shared_keys),
            each.tolerance,
        )
        for each in variants
    }


def resumptions(jobs: Jobs, device: str, ranks: int) -> Checks:
    usual = Job("llama", device, ranks, "adamw_8bit", (MIXED,))
    sharded = Job("llama", device, ranks, keys=(SHARDED_WEIGHTS,))
    return {
        "resume/fp32": partial(jobs.check_resuming, Job("llama", device, ranks), 1e-3),
        "resume/bf16_mixed": partial(jobs.check_resuming, usual, 2e-2),
        "resume/shard_weights": partial(jobs.check_resuming, sharded, 1e-3),
    }


def gpu_checks(supervisor: Supervisor, gpus: int) -> Checks:
    """What is likeliest to hang the card comes last: a full card, and then managed memory."""
    jobs = Jobs(supervisor, gpus)

    def sharing_the_gpu(variants: list[Variant]) -> Checks:
        return comparisons(jobs, variants, "cuda", 2, "Gloo") if gpus == 1 else {}

    # Two copies of the weights need process groups of their own.
    copies = Variant("dp_shard_size", "llama", "adamw", 1e-3, (), (f"dp_shard_size={gpus // 2}",))
    hybrid = [copies] if gpus % 2 == 0 else []
    # Of seven chunks, two are in unified memory and five stream.
    mixed = Job("large", "cuda", 1, "paged_adamw", ("paging.resident_limit=640MiB",))
    return {
        "doctor": partial(check_doctor, supervisor),
        "kernels": partial(check_kernels, supervisor),
        "gradients": partial(check_gradients, supervisor, on_gpu=True),
        **comparisons(jobs, PLAIN + hybrid, "cuda", gpus, "NCCL"),
        "generation": jobs.check_generation,
        "plan": jobs.check_plan,
        "plan/shard_weights": partial(jobs.check_plan, SHARDED_WEIGHTS),
        **resumptions(jobs, "cuda", gpus),
        **sharing_the_gpu(PLAIN),
        "out_of_memory": jobs.check_running_out_of_memory,
        **comparisons(jobs, PAGED, "cuda", gpus, "NCCL"),
        **sharing_the_gpu(PAGED),
        "nccl/paged_large": partial(jobs.compare, mixed, "NCCL", Job("large", "cuda", 1), 1e-3),
    }


def cpu_checks(supervisor: Supervisor) -> Checks:
    jobs = Jobs(supervisor, gpus=0)
    return {
        "doctor": partial(check_doctor, supervisor),
        "gradients": partial(check_gradients, supervisor, on_gpu=False),
        **comparisons(jobs, PLAIN + PAGED, "cpu", 2, "Gloo"),
        **resumptions(jobs, "cpu", 2),
    }


def time_optimizers(supervisor: Supervisor, on_gpu: bool, flags: list[str]) -> str:
    command = [sys.executable, HERE / "bench/optimizers.py", HERE / "bin/optimizer_step"]
    # A CPU is too slow for all families.
    command += ["--device=cuda"] if on_gpu else ["--device=cpu", "--family=adamw"]
    supervisor.run_aloud([*command, *flags], float("inf"))
    return "on an H100, adamw_8bit aims at 1.5x torch fp32 and 80% of the bandwidth"


def time_training(supervisor: Supervisor, on_gpu: bool, data: Path | None, flags: list[str]) -> str:
    """One workload against one peer, unless `flags` say otherwise."""
    command = [sys.executable, HERE / "bench/training.py", TRAINCTL]
    command += ["--workloads=gsm8k", "--methods=full", "--optimizers=adamw_8bit"]
    if on_gpu:
        command += ["--device=cuda", "--random-model=1b", "--peers=bf16-varlen-compiled"]
    else:
        command += ["--random-model=tiny", "--peers=fp32-varlen-eager"]
    if data is not None:
        answers, text = data / "gsm8k_train.jsonl", data / "text_en_austen.txt"
        command.append(f"--tokenizer={data.resolve() / 'gpt2_tokenizer'}")
    else:
        # The examples' data stand in, as bytes.
        folder = Path(tempfile.mkdtemp())
        answers, text = folder / "orders.jsonl", folder / "prose.txt"
        for path, copies in [(answers, 4), (text, 100)]:
            path.write_text(copies * (HERE / "examples/data" / path.name).read_text())
    supervisor.run_aloud([*command, f"--answers={answers}", f"--text={text}", *flags], float("inf"))
    return "on an H100, traind aims at 1.5x the fastest peer and 50% of the datasheet's rate"
