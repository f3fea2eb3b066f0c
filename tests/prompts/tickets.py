"""Model-written support tickets, and commands on specs in the current folder."""

import csv
import json
import re
from pathlib import Path

from harness import BIN, ROOT, run

MODEL = ROOT / "tests/testdata/objectives/student"
SYSTEM = "Sort it."
SHAPED = {"system": SYSTEM, "prompt": "{{ subject }}: {{ body }}", "response": "{{ team }}"}
TICKETS = [
    {"subject": "Lamp", "body": "It flickers.", "team": "light"},
    {"subject": "Tap", "body": "It drips.", "team": "water"},
]


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        if str(name).endswith(".csv"):
            table = csv.DictWriter(file, rows[0])
            table.writeheader()
            table.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return str(name)


def source(name, rows, **keys):
    return {"path": write(name, rows), **keys}


def write_spec(train, held_out=(), name="job.json", **more):
    spec = {
        "model": {"from": str(MODEL)},
        "data": {"max_seq_len": 200, "shuffle": False, "train": train, "eval": list(held_out)},
        "trainer": {"train_steps": 2, "batch_size": 1, "learning_rate": 1e-3},
        "resources": {"ranks": 1, "device": "cpu"},
        "max_restarts": 0,
    }
    for key, value in more.items():
        spec[key] = spec.get(key, {}) | value
    Path(name).write_text(json.dumps(spec))
    return name


def trainctl(*arguments, **options):
    return run(BIN / "trainctl", *arguments, **options)


def show(spec, *flags):
    """The text of each example, and what was said on standard error."""
    done = trainctl("data", "show", spec, *flags)
    return re.split("^--- .*\n", done.stdout, flags=re.MULTILINE)[1:], done.stderr


def refusal(*arguments):
    done = trainctl(*arguments, check=False)
    assert done.returncode in (1, 2), done.stdout + done.stderr
    return done.stderr


def chat(asked, answer, system=None):
    """One exchange as `data show` prints it."""
    start = f"<|im_start|>system\n{system}<|im_end|>\n" if system else ""
    user = f"<|im_start|>user\n{asked}<|im_end|>\n"
    return f"{start}{user}<|im_start|>assistant\n⟦{answer}<|im_end|>⟧\n\n"


def turns(*texts):
    roles = ["user", "assistant"]
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]
