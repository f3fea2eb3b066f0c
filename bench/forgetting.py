"""Trains on one text and then on another, with and without replay, through a coordinator.

`make forgetting OLD=a.txt NEW=b.txt` runs it; docs/continual.md gives the method.
"""

import argparse
import json
import math
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Json = dict[str, Any]

FIXED = {f"{percent}%": {"fraction": percent / 100} for percent in range(0, 40, 5)}
BUDGETS = {f"auto, budget {percent}%": percent / 100 for percent in (5, 10, 20)}
REPLAYS: dict[str, Json] = (
    FIXED
    | {label: {"fraction": "auto", "max_forgetting": budget} for label, budget in BUDGETS.items()}
    | {
        "25%, `kl`": {"fraction": 0.25, "loss": "kl"},
        "25%, generated": {"fraction": 0.25, "generate": {}},
        "25%, generated, `cross_entropy`": {
            "fraction": 0.25,
            "generate": {},
            "loss": "cross_entropy",
        },
        "auto, generated, budget 10%": {"fraction": "auto", "generate": {}},
    }
)
DRAWN = ("0%", "5%", "25%", "25%, generated", "auto, budget 10%")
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
        config = folder / "state/client.yaml"
        self.trainctl = [str(binaries / "trainctl"), "--config", str(config), "-o", "json"]
        self.process = subprocess.Popen([binaries / "traind", "--state-dir", folder / "state"])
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


def split(name: str, text: Path, folder: Path) -> Json:
    """Holds out every fiftieth piece of the text, and returns the sources of both parts."""
    pieces = re.findall(rb".{1,2000}[^\n]*\n?", text.read_bytes(), re.DOTALL)
    held_out = folder / f"{name}_held_out.txt"
    held_out.write_bytes(b"".join(pieces[25::50]))
    del pieces[25::50]
    (folder / f"{name}_text.txt").write_bytes(b"".join(pieces))
    return {
        "train": [{"path": str(folder / f"{name}_text.txt")}],
        "eval": [{"name": name, "path": str(held_out)}],
    }


def stage(sources: Json, seed: int) -> Json:
    trainer = {"learning_rate": 3e-3, "batch_size": 20, "train_steps": 200, "seed": seed}
    return {
        "data": {"max_seq_len": 128, "packing_ratio": 1} | sources,
        "trainer": trainer | {"optimizer": {"type": "adamw"}},
        "resources": {"ranks": 1},
    }


def run_jobs(service: Service, old_text: Path, new_text: Path) -> dict[str, list[Json]]:
    """For each kind of replay, the result of each seed."""
    old, new = split("old", old_text, service.folder), split("new", new_text, service.folder)
    bases = [service.submit(stage(old, seed) | {"model": {"config": MODEL}}) for seed in SEEDS]
    jobs: dict[str, list[str]] = {label: [] for label in REPLAYS}
    for seed, base in zip(SEEDS, bases, strict=True):
        service.result(base)
        for label, replay in REPLAYS.items():
            # A job that generates its replay only watches the old text, and never acts on it.
            generates = "generate" in replay
            watched = new | {"eval": new["eval"] + old["eval"]} if generates else new
            spec = stage(watched, seed) | {
                "model": {"from": f"job:{base}"},
                "replay": replay
                | {"seed": 1234 + seed}
                | ({} if generates else {"from": f"job:{base}"}),
                "eval": {"every_steps": 10},
            }
            jobs[label].append(service.submit(spec))
    return {label: [service.result(job) for job in ids] for label, ids in jobs.items()}


def forgetting(run: Json) -> float:
    return float(run["eval"]["old"]["after"] / run["eval"]["old"]["before"] - 1)


def compare_budgets(results: dict[str, list[Json]]) -> None:
    """Sets each seed's `auto` against the fixed share that does best on that seed."""
    print("\n| Budget | Seed | Forgetting | New text | Best fixed share | Its new text |")
    print("|---|---|---|---|---|---|")
    for label, budget in BUDGETS.items():
        for i, run in enumerate(results[label]):
            loss, share = min(
                (
                    (results[share][i]["eval"]["new"]["after"], share)
                    for share in FIXED
                    if forgetting(results[share][i]) <= budget
                ),
                default=(math.nan, "none"),
            )
            print(
                f"| {budget:.0%} | {SEEDS[i]} | {forgetting(run):.1%} "
                f"| {run['eval']['new']['after']:.3f} | {share} | {loss:.3f} |"
            )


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
            ", ".join(f"{forgetting(run):.1%}" for run in runs),
            f"{1 - (mean(old) - mean(start)) / unaided:.0%}",
            f"{mean(new) / mean(losses('0%', 'new')) - 1:+.1%}",
        ]
        print(f"| {' | '.join(cells)} |")


def draw(results: dict[str, list[Json]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    old, new, shares = figure.subplots(1, 3)
    for label in DRAWN:
        runs = results[label]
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
    compare_budgets(results)
    arguments.plot.parent.mkdir(parents=True, exist_ok=True)
    draw(results, arguments.plot)
    print(f"\nThe plot is {arguments.plot}")


if __name__ == "__main__":
    main()
