"""Checks that a change to the code changes no result.

It runs the same small jobs with two builds. Their weights, optimizer state, losses, plans and
generated text must be equal bit for bit. With --speed it also times a job with both.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parent.parent / "examples/data"

SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "initializer_range": 0.1,
}
GROUPED = SIZES | {"intermediate_size": 160, "num_key_value_heads": 2}
WINDOWS = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
FAMILIES: dict[str, dict[str, Any]] = {
    "gpt2": SIZES,
    "gpt_neox": SIZES | {"intermediate_size": 160},
    "llama": GROUPED | {"tie_word_embeddings": True},
    "mistral": GROUPED | {"sliding_window": 20},
    "qwen2": GROUPED | WINDOWS,
    "qwen3": GROUPED | {"head_dim": 16},
}
SPEC = {
    "data": {
        "max_seq_len": 512,
        "train": [{"path": str(DATA / "orders.jsonl"), "eval_fraction": 0.02}],
    },
    "trainer": {"learning_rate": 3e-3, "batch_size": 4, "train_steps": 6},
    "checkpoint": {"every_steps": 3},
    "resources": {"ranks": 1, "device": "cpu"},
}
TWO_RANKS = {"resources.ranks": 2}
REPLAY = {
    "replay.sources": [
        {"path": str(DATA / "prose.txt"), "sample": "document", "eval_fraction": 0.1}
    ]
}
# These differ from one run to the next. A manifest's checksum covers some of them.
UNREPEATABLE = {
    "crc32c",
    "job_id",
    "parent_job_id",
    "peak_memory_bytes",
    "phase_seconds",
    "share_of_peak",
    "step_seconds",
    "train_seconds",
    "useful_flops_per_second",
}


def cases(models: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each job's name and overrides. `models` has the outputs of the earlier ones."""
    for family, config in FAMILIES.items():
        yield family, {"model": {"config": {"model_type": family} | config, "dropout": 0.1}}
        lora = {"r": 4, "dropout": 0.1, "merge": True}
        yield f"{family}-lora", {"model": {"from": str(models / family), "lora": lora}}
    llama = {"model.from": str(models / "llama")}
    yield "lora-bf16", llama | TWO_RANKS | {"model.lora.r": 4, "trainer.precision": "bf16"}
    yield "recompute", llama | {"trainer.recompute": True, "trainer.micro_batch_size": 1}
    yield "unsharded", llama | TWO_RANKS | {"trainer.shard_optimizer": False}
    # The eleven samples leave one row for the last step.
    short = {"trainer.train_steps": None, "trainer.epochs": 11 / 392, "trainer.batch_size": 2}
    yield "idle-rank", llama | TWO_RANKS | short | {"data.packing_ratio": 1}
    yield "three-ranks", llama | REPLAY | {"resources.ranks": 3}
    yield "lamb", llama | TWO_RANKS | {"trainer.optimizer.type": "lamb"}
    paged = {"trainer.precision": "bf16_mixed", "trainer.optimizer.type": "paged_adamw_8bit"}
    yield "replay", llama | TWO_RANKS | REPLAY | paged | {"replay.fraction": 0.2}
    yield "auto-replay", llama | REPLAY | {"replay.fraction": "auto", "eval.keep_best": True}
    later = {"replay.from": str(models / "llama"), "trainer.keep_optimizer_state": True}
    yield "later-job", llama | later | {"data.packing_ratio": "dense"}


def trainctl(binaries: Path, *arguments: object) -> str:
    """Returns the command's output, and exits if the command fails."""
    command = [str(part) for part in (binaries / "trainctl", *arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def repeatable(value: Any) -> Any:
    """Returns a JSON value without the fields that differ from run to run."""
    if isinstance(value, dict):
        return {key: repeatable(item) for key, item in value.items() if key not in UNREPEATABLE}
    return [repeatable(item) for item in value] if isinstance(value, list) else value


def read_results(output: Path) -> dict[str, Any]:
    """Returns the contents of an output folder's files, apart from its logs."""
    results: dict[str, Any] = {}
    for path in output.rglob("*"):
        name = str(path.relative_to(output))
        if not path.is_file() or name.startswith((".", "logs/", "tensorboard/")):
            continue
        if path.name in ("manifest.json", "summary.json"):
            results[name] = repeatable(json.loads(path.read_text()))
        elif path.name == "metrics.jsonl":
            results[name] = [repeatable(json.loads(line)) for line in path.read_text().splitlines()]
        elif path.name == "spec.yaml":
            # The keys of `model.config` come in no fixed order.
            results[name] = sorted(path.read_text().splitlines())
        else:
            results[name] = path.read_bytes()
    return results


def rewind(output: Path, copy: Path) -> None:
    """Copies a finished job's folder as it was at its first checkpoint that is still there."""
    shutil.copytree(output, copy, ignore=shutil.ignore_patterns("model", "adapter", "summary.json"))
    (copy / "manifest.json").unlink()
    for checkpoint in sorted((copy / "checkpoints").iterdir())[1:]:
        shutil.rmtree(checkpoint)


def run_case(binaries: Path, job: list[object], output: Path, old_output: Path) -> dict[str, Any]:
    """Returns all that a build makes of a job, and of resuming the old build's checkpoint."""
    trainctl(binaries, "run", *job, "--output-dir", output)
    resumed = output.with_name(f"{output.name}-resumed")
    rewind(old_output, resumed)
    trainctl(binaries, "run", *job, "--output-dir", resumed)
    model = output / ("model" if (output / "model").exists() else "adapter")
    return (
        read_results(output)
        | {f"{name} after a resume": value for name, value in read_results(resumed).items()}
        | {
            "plan": trainctl(binaries, "plan", *job, "-o", "json"),
            "text": trainctl(binaries, "generate", model, "Order", "--max-tokens", 24),
        }
    )


def compare_results(old: Path, new: Path, work: Path) -> bool:
    """Prints a line for each job, and returns whether all results are equal."""
    spec = work / "job.json"
    spec.write_text(json.dumps(SPEC))
    all_equal = True
    for name, overrides in cases(work / "old"):
        job: list[object] = [spec]
        for key, value in overrides.items():
            job += ["--set", f"{key}={json.dumps(value)}"]
        old_output = work / "old" / name
        before = run_case(old, job, old_output, old_output)
        after = run_case(new, job, work / "new" / name, old_output)
        changed = sorted(key for key in before | after if before.get(key) != after.get(key))
        verdict = f"CHANGED: {', '.join(changed)}" if changed else f"{len(before)} results equal"
        print(f"{name}: {verdict}", flush=True)
        all_equal &= not changed
    return all_equal


def compare_speed(old: Path, new: Path, spec: Path, work: Path) -> None:
    """Prints the ratio of the builds' speeds. They alternate, so that drift hits both alike."""
    runs: dict[Path, list[list[float]]] = {old: [], new: []}
    for binaries in (old, new, new, old):
        output = work / "timed"
        trainctl(binaries, "run", spec, "--output-dir", output)
        lines = (output / "metrics.jsonl").read_text().splitlines()
        runs[binaries].append([json.loads(line)["step_seconds"] for line in lines])
        shutil.rmtree(output)
    ratios = [
        before / after
        for before, after in zip(map(min, *runs[old]), map(min, *runs[new]), strict=True)
    ]
    print(
        f"The new build has {statistics.median(ratios):.3f} times the old one's speed: "
        f"the median of {len(ratios)} steps, from {min(ratios):.3f} to {max(ratios):.3f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="the folder of the earlier build's binaries")
    parser.add_argument("new", type=Path, help="the folder of the later build's binaries")
    parser.add_argument("--speed", type=Path, metavar="SPEC", help="time this job, and no more")
    arguments = parser.parse_args()
    old, new = arguments.old.resolve(), arguments.new.resolve()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.speed:
            compare_speed(old, new, arguments.speed, Path(folder))
            return 0
        return 0 if compare_results(old, new, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
