"""Runs the recipes in testdata/trl with traind. The live check against TRL shares this."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RECIPES = Path(__file__).parent / "testdata/trl"
CASES = sorted(recipe.stem for recipe in RECIPES.glob("*.yaml"))
STEPS, TOLERANCE = 20, 1e-4
# A step has six examples, so an epoch's seventh and last step has only four.
EXAMPLES = 40


def lay_out(folder: Path) -> None:
    """Puts the recipes, their model and their data into the folder."""
    shutil.copytree(RECIPES, folder, dirs_exist_ok=True)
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
            "texts": {"body": f"{asked} {right}"},
            "pairs": {"prompt": prompt, "chosen": answer, "rejected": wrong},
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
    """A LoRA job starts from TRL's first adapter, which must have the imported settings."""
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
