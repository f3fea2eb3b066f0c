"""Runs each trainer's recipes in testdata with traind. The live checks share this."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TESTDATA = Path(__file__).parent / "testdata"
STEPS, TOLERANCE = 20, 1e-4
# A step has six examples, so an epoch's seventh and last step has only four.
EXAMPLES = 40


def cases_of(trainer: str) -> list[str]:
    return sorted(recipe.stem for recipe in (TESTDATA / trainer).glob("*.yaml"))


def lay_out(trainer: str, folder: Path) -> None:
    """Puts the trainer's recipes, their model and their data into the folder."""
    shutil.copytree(TESTDATA / trainer, folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/testdata/objectives/student", folder / "model")
    for i in range(EXAMPLES):
        a, b = 3 + 7 * i % 41, 2 + 5 * i % 23
        asked, right = f"What is {a} + {b}?", f"It is {a + b}." + " That is all." * (i % 5)
        prompt = [{"role": "user", "content": asked}]
        answer = [{"role": "assistant", "content": right}]
        wrong = [{"role": "assistant", "content": f"It is {a * b}."}]
        earlier = (prompt + wrong) * (i % 4 == 1)
        rows: dict[str, dict[str, Any]] = {
            "chats": {"messages": earlier + prompt + answer},
            "completions": {"prompt": asked, "completion": f" {right}"},
            "chat_completions": {"prompt": earlier + prompt, "completion": answer},
            "tasks": {"instruction": asked, "input": "Be exact." * (i % 3 == 0), "output": right},
            "texts": {"body": f"{asked} {right}"},
            "pairs": {"prompt": prompt, "chosen": answer, "rejected": wrong},
            "text_pairs": {"question": asked, "chosen": right, "rejected": f"It is {a * b}."},
        }
        for name, row in rows.items():
            (folder / name).mkdir(exist_ok=True)
            with (folder / name / "train.jsonl").open("a") as file:
                file.write(json.dumps(row) + "\n")


def trainctl(folder: Path, *words: str) -> str:
    command = [str(ROOT / "bin/trainctl"), *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses_of_traind(name: str, folder: Path) -> list[float]:
    """A LoRA job starts from the trainer's first adapter, which must have the imported settings."""
    (folder / "job.yml").write_text(trainctl(folder, "import", f"{name}.yaml"))
    overrides = []
    if (adapter := folder / f"{name}_adapter").exists():
        config = json.loads((adapter / "adapter_config.json").read_text())
        config["base_model_name_or_path"] = str(folder / "model")
        (adapter / "adapter_config.json").write_text(json.dumps(config))
        overrides = ["--set", f"model.from={adapter}"]
    trainctl(folder, "run", "job.yml", "--output-dir", "result", *overrides)
    lines = map(json.loads, (folder / "result/metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines]


def compare(trainer: str, train: Callable[[str, Path], list[float]], record: bool) -> float:
    """Returns the largest difference between a loss of `train` and traind's.

    `train` runs the named recipe in the folder, and leaves its first adapter there. With `record`,
    those adapters and the losses go into testdata.
    """
    recorded, worst = {}, 0.0
    for name in cases_of(trainer):
        with tempfile.TemporaryDirectory() as temporary:
            folder, adapter = Path(temporary), f"{name}_adapter"
            lay_out(trainer, folder)
            recorded[name] = expected = train(name, folder)
            if record and (folder / adapter).exists():
                (TESTDATA / trainer / adapter).mkdir(exist_ok=True)
                for file in ("adapter_config.json", "adapter_model.safetensors"):
                    shutil.copy(folder / adapter / file, TESTDATA / trainer / adapter)
            ours = losses_of_traind(name, folder)
        assert len(expected) == STEPS
        error = max(abs(a - b) for a, b in zip(expected, ours, strict=True))
        fall = f"from {expected[0]:.3f} to {expected[-1]:.3f}"
        print(f"{trainer}, {name}: the loss went {fall}, {error:.1e} off", flush=True)
        worst = max(worst, error)
    if record:
        lines = [f"{json.dumps(name)}: {json.dumps(case)}" for name, case in recorded.items()]
        (TESTDATA / trainer / "losses.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return worst
