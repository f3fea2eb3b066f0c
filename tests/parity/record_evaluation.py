"""Records lm-evaluation-harness's results on the small chat model, for tests/evaluation.

`make record` runs it. It rewrites tests/testdata/evaluation, whose questions are made up here.
bench/evaluating.py compares the two on a real model.
"""

import json
import random
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "bench"))
from harness_peer import Case, load_peer, run_peer, write_rows  # noqa: E402

DATA = ROOT / "tests/testdata/evaluation"
WORDS = ["the", "a", "red", "mug", "Oslo", "straße", "7", "12", "in", "café", "and", "x"]


def main():
    chance = random.Random(5)

    def phrase(most):
        return " ".join(chance.choices(WORDS, k=chance.randint(1, most)))

    DATA.mkdir(exist_ok=True)
    choices, questions = [], []
    for i in range(24):
        options = [phrase(3) for _ in range(2 + i % 3)]
        question = "Which? " + phrase(8) + ["", ":", " ", "\n"][i % 4]
        choices.append({"question": question, "choices": options, "answer": i % len(options)})
        questions.append({"question": phrase(8) + "?", "answer": "So #### " + "ab"[i % 2]})
    choices_file = write_rows(DATA / "choices.jsonl", choices)
    questions_file = write_rows(DATA / "questions.jsonl", questions)
    cases = [Case("choice", choices_file, raw, normalize) for raw in (0, 1) for normalize in (0, 1)]
    cases += [
        Case("exact_match", questions_file, raw, pattern="([ab])|([AB])", stop="e", max_tokens=100)
        for raw in (0, 1)
    ]
    peer = load_peer(str(ROOT / "tests/testdata/objectives/student"))
    lines = [
        {"data": case.data.name, "flags": case.flags(), "examples": run_peer(peer, case)}
        for case in cases
    ]
    (DATA / "expected.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
