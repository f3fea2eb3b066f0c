"""Trains on one text and then on another, with and without replay, through a coordinator.

`make forgetting OLD=a.txt NEW=b.txt` runs it; docs/continual.md gives the method.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Json = dict[str, Any]

SHARES = {"0%": 0, "5%": 0.05, "25%": 0.25, "auto": "auto"}
SEEDS = (1, 2, 3)
MODEL = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


class Service:
    def __init__(self, binaries: Path, folder: Path) -> None:
        self.folder = folder
        config = folder / "client.yaml"
        self.trainctl = [str(binaries / "trainctl"), "--config", str(config), "-o", "json"]
        self.process = subprocess.Popen([binaries / "traind", "--state-dir", folder])
        while not config.exists() and self.process.poll() is None:
            time.sleep(0.05)

    def call(self, *arguments: str) -> list[Json]:
        done = subprocess.run([*self.trainctl, *arguments], stdout=subprocess.PIPE, text=True)
        if done.returncode != 0:
            raise SystemExit(done.returncode)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def submit(self, spec: Json) -> str:
        (self.folder / "job.json").write_text(json.dumps(spec))
        return str(self.call("submit", str(self.folder / "job.json"))[0]["id"])

    def result(self, job: str) -> Json:
        summary: Json = self.call("wait", job)[0]["summary"]
        return summary | {"metrics": self.call("metrics", job)}


def stage(name: str, text: Path, seed: int) -> Json:
    source = {"name": name, "path": str(text.resolve()), "eval_fraction": 0.02}
    trainer = {"learning_rate": 3e-3, "batch_size": 20, "train_steps": 200, "seed": seed}
    return {
        "data": {"max_seq_len": 128, "packing_ratio": 1, "train": [source]},
        "trainer": trainer | {"optimizer": {"type": "adamw"}},
        "resources": {"ranks": 1},
    }


def run_jobs(service: Service, old: Path, new: Path) -> dict[str, list[Json]]:
    """For each share, the result of each seed."""
    bases = [service.submit(stage("old", old, s) | {"model": {"config": MODEL}}) for s in SEEDS]
    jobs: dict[str, list[str]] = {label: [] for label in SHARES}
    for seed, base in zip(SEEDS, bases, strict=True):
        service.result(base)
        for label, share in SHARES.items():
            spec = stage("new", new, seed) | {
                "model": {"from": f"job:{base}"},
                "replay": {"from": f"job:{base}", "fraction": share, "seed": 1234 + seed},
                "eval": {"every_steps": 10},
            }
            jobs[label].append(service.submit(spec))
    return {label: [service.result(job) for job in ids] for label, ids in jobs.items()}


def print_table(results: dict[str, list[Json]]) -> None:
    def losses(label: str, name: str, when: str = "after") -> list[float]:
        return [run["eval"][name][when] for run in results[label]]

    def spread(values: list[float]) -> str:
        return f"{mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"

    start = losses("0%", "old", "before")
    unaided = mean(losses("0%", "old")) - mean(start)
    print("| Replay | Replayed | Old text | New text | Forgetting | Prevented | New loss |")
    print("|---|---|---|---|---|---|---|")
    print(f"| Before | | {spread(start)} | {spread(losses('0%', 'new', 'before'))} | | | |")
    for label, runs in results.items():
        old, new = losses(label, "old"), losses(label, "new")
        cells = [
            label,
            f"{mean(run['replay_samples'] / run['samples'] for run in runs):.1%}",
            spread(old),
            spread(new),
            ", ".join(f"{run['forgetting']:.1%}" for run in runs),
            f"{1 - (mean(old) - mean(start)) / unaided:.0%}",
            f"{mean(new) / mean(losses('0%', 'new')) - 1:+.1%}",
        ]
        print(f"| {' | '.join(cells)} |")


def draw(results: dict[str, list[Json]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    old, new, shares = figure.subplots(1, 3)
    for label, runs in results.items():
        rows = list(zip(*(run["metrics"] for run in runs), strict=True))
        evaluated = [row for row in rows if row[0]["eval"]]
        steps = [0] + [row[0]["step"] for row in evaluated]
        for axes, name in ((old, "old"), (new, "new")):
            curve = [mean(run["eval"][name]["before"] for run in runs)]
            curve += [mean(step["eval"][name]["loss"] for step in row) for row in evaluated]
            axes.plot(steps, curve, label=label)
            axes.set(title=f"Held-out loss, {name} text", xlabel="Step")
        shares.plot([100 * mean(step["replay_fraction"] for step in row) for row in rows])
    shares.set(title="Replay share, %", xlabel="Step")
    new.legend(title="Replay")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "traind"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("binaries", "old", "new", "plot"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        service = Service(arguments.binaries, Path(folder))
        try:
            results = run_jobs(service, arguments.old, arguments.new)
        finally:
            service.process.terminate()
            service.process.wait()
    print_table(results)
    arguments.plot.parent.mkdir(parents=True, exist_ok=True)
    draw(results, arguments.plot)
    print(f"\nThe plot is {arguments.plot}")


if __name__ == "__main__":
    main()
