"""A task that the small chat model learns in seconds: to name the colour of a thing."""

import json

from harness import BIN, ROOT, run

STUDENT = ROOT / "tests/testdata/objectives/student"
COLOURS = {"sky": "blue", "jam": "red", "moss": "green", "coal": "black"}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def trainctl(*arguments, **options):
    return run(BIN / "trainctl", *arguments, **options)


def write_job(folder):
    def rows(numbers):
        return [
            {"prompt": f"{number} {thing}", "response": colour}
            for number in numbers
            for thing, colour in COLOURS.items()
        ]

    write_rows(folder / "train.jsonl", rows(range(10, 60)))
    write_rows(folder / "test.jsonl", rows(range(60, 65)))
    choices = list(COLOURS.values())
    quiz = [
        {"question": row["prompt"], "choices": choices, "answer": choices.index(row["response"])}
        for row in rows(range(60, 63))
    ]
    write_rows(folder / "quiz.jsonl", quiz)
    tasks = [{"path": "test.jsonl", "max_tokens": 8}, {"path": "quiz.jsonl", "metric": "choice"}]
    spec = {
        "model": {"from": str(STUDENT)},
        "data": {
            "max_seq_len": 64,
            "packing_ratio": 1,
            "train": [{"path": "train.jsonl"}],
            "eval": [{"path": "test.jsonl"}],
        },
        "trainer": {
            "learning_rate": 2e-2,
            "batch_size": 16,
            "train_steps": 60,
            "optimizer": {"type": "adamw"},
        },
        "eval": {"tasks": tasks, "sample_prompts": ["1 sky"], "every_steps": 10},
        "checkpoint": {"every_steps": 20},
        "resources": {"ranks": 1, "device": "cpu"},
        "max_restarts": 0,
    }
    (folder / "job.json").write_text(json.dumps(spec))


def train(folder, name, *overrides, **options):
    settings = [f"--set={override}" for override in overrides]
    return trainctl("run", folder / "job.json", "--output-dir", folder / name, *settings, **options)


def summary_of(output):
    return json.loads((output / "summary.json").read_text())
