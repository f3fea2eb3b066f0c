"""The warnings before a job, `replay.epochs`, and the verdict after a job."""

import json
import re
import shutil

import pytest
from desk import tickets
from harness import ROOT, model_digest

STUDENT = ROOT / "tests/testdata/objectives/student"


def test_held_out_examples_that_are_trained_on_are_counted_and_located(desk):
    rows = tickets(0, 120)
    other_answer = rows[50] | {"response": "something else"}
    desk.write("train.csv", rows)
    desk.write("check.jsonl", tickets(500, 13) + [rows[3], other_answer, rows[99]])
    spec = desk.spec("train.csv", "check.jsonl")
    for command in ("validate", "plan"):
        said = desk(command, spec).stderr
        assert re.search(
            r"2 of the 16 examples of the held-out set check are also in the training data train "
            r"\(\S+check.jsonl:14 = \S+train.csv:5, \S+check.jsonl:16 = \S+train.csv:101\)",
            said,
        )
        assert re.search(r"1 of the 16 .* its prompt, with another answer.*train.csv:52\)", said)

    desk.write("new.jsonl", tickets(900, 8))
    replay = {"sources": [{"path": "train.csv", "train_on": "all"}]}
    said = desk.warnings("new.jsonl", "check.jsonl", replay=replay)
    assert "2 of the 16 examples of the held-out set check are also in the replayed data" in said
    assert "held-out" not in desk.warnings("new.jsonl", "check.jsonl")


def test_duplicates_are_found_through_eval_fraction_and_inside_windows(desk):
    desk.write("once.jsonl", tickets(0, 40))
    assert "held-out" not in desk.warnings({"path": "once.jsonl", "eval_fraction": 0.25})
    desk.write("twice.jsonl", tickets(0, 21) * 2)
    said = desk.warnings({"path": "twice.jsonl", "eval_fraction": 0.05})
    assert "held-out" not in said, "both copies are held out"
    desk.write("twice.jsonl", tickets(0, 21) + tickets(0, 19))
    assert "10 examples of the held-out set twice are also in" in desk.warnings(
        {"path": "twice.jsonl", "eval_fraction": 0.25}
    )

    texts = [{"text": f"Story {n} is about {'a very ' * (n % 7)}long day."} for n in range(40)]
    desk.write("texts.jsonl", texts[:30])
    desk.write("more.jsonl", texts[30:] + [texts[11]])
    assert re.search(
        r"1 of the \d+ windows .*more.jsonl:11 = \S+texts.jsonl:12\)",
        desk.warnings("texts.jsonl", "more.jsonl"),
    )


@pytest.mark.parametrize("train_on", ["response", "all"])
def test_questions_of_a_task_that_are_trained_on_are_counted_and_located(desk, train_on):
    rows = tickets(0, 24)
    desk.write("train.jsonl", rows)
    # One question is only the start of a trained one, and one goes on where that ends.
    near = [rows[5] | {"prompt": text} for text in ["Ticket 5: my", rows[5]["prompt"] + " too"]]
    desk.write("quiz.jsonl", [*tickets(500, 3), rows[20], *near, rows[2] | {"response": "other"}])
    desk.write("fresh.jsonl", tickets(500, 3))
    keys = {"metric": "exact_match", "max_tokens": 2}
    tasks = [{"name": name, "path": f"{name}.jsonl", **keys} for name in ["quiz", "fresh"]]
    train = {"path": "train.jsonl", "train_on": train_on}
    said = desk.train("out", train, eval={"tasks": tasks, "sample_prompts": [rows[0]["prompt"]]})
    [warning] = re.findall("Warning: .* questions of .*", said.stderr)
    assert re.search(
        r"2 of the 7 questions of the task quiz are also in the training data train "
        r"\(\S+quiz.jsonl:4 = \S+train.jsonl:21, \S+quiz.jsonl:7 = \S+train.jsonl:3\)",
        warning,
    )
    assert (
        "quiz: 2 of the task's questions are also trained on" in desk.summary("out")["advice"][-1]
    )


def test_a_shared_first_turn_is_no_overlap(desk):
    def chat(n):
        turns = ["Hi", "Hello", f"Question {n}", f"Answer {n}"]
        roles = ["user", "assistant"] * 2
        return {"messages": [{"role": r, "content": t} for r, t in zip(roles, turns, strict=True)]}

    desk.write("chats.jsonl", [chat(n) for n in range(20)])
    assert "held-out" not in desk.warnings({"path": "chats.jsonl", "eval_fraction": 0.25})


def test_a_short_job_on_much_data_compares_what_it_reads(desk):
    desk.write("large.jsonl", tickets(0, 25_000))
    desk.write("check.jsonl", tickets(5, 1) + tickets(24_999, 1))
    short = {"epochs": None, "train_steps": 5}
    said = desk.warnings("large.jsonl", "check.jsonl", data={"shuffle": False}, trainer=short)
    assert "1 of the 2 examples" in said
    assert "2 of the 2 examples" in desk.warnings("large.jsonl", "check.jsonl")


@pytest.mark.parametrize(
    ("lora", "optimizer", "rate", "expected"),
    [
        (True, "adamw", 2e4, r"is 2e4, which is too high .* LoRA .* Did you mean 2e-4\?"),
        (True, "adamw", 1e-7, r"is 1e-7, which is too low .* LoRA .* learn nothing"),
        (False, "adamw", 0.5, r"is 0.5, which is too high for adamw"),
        (False, "sgd", 0.5, None),
        (True, "adamw", 2e-4, None),
    ],
)
def test_an_absurd_rate_is_a_warning(desk, lora, optimizer, rate, expected):
    desk.write("train.jsonl", tickets(0, 8))
    trainer = {"learning_rate": rate, "optimizer": {"type": optimizer}}
    model = {"from": str(STUDENT)} | ({"lora": {}} if lora else {})
    said = desk.warnings("train.jsonl", model=model, trainer=trainer)
    assert re.search(expected, said) if expected else "learning_rate" not in said


def test_a_share_that_comes_to_nothing_names_its_keys(desk):
    desk.write("old.jsonl", tickets(0, 104))
    desk.write("new.jsonl", tickets(200, 36))
    old = {"sources": [{"path": "old.jsonl"}]}
    assert re.search(
        "replays only 1 of the 104 old samples.*replay.fraction from 0.05.*replay.epochs: 1",
        desk.warnings("new.jsonl", replay=old),
    )
    steps = {"epochs": None, "train_steps": 5}
    assert "only about 2 of the 104" in desk.warnings("new.jsonl", replay=old, trainer=steps)
    for enough in ({"epochs": 1}, {"fraction": 0.5}):
        assert "replays only" not in desk.warnings("new.jsonl", replay=old | enough)


@pytest.mark.parametrize(("epochs", "times"), [(1, 1), (2.5, 1), (None, 1), (1, 3)])
def test_replay_epochs_replays_each_old_sample_that_often(desk, epochs, times):
    desk.write("a.jsonl", tickets(0, 71))
    desk.write("b.jsonl", tickets(100, 33))
    desk.write("new.jsonl", tickets(200, 38))
    replay = {"sources": [{"path": "a.jsonl"}, {"path": "b.jsonl"}], "epochs": times}
    if epochs is None:
        trainer = {"epochs": None, "batch_size": None}
        said = desk("validate", desk.spec("new.jsonl", replay=replay, trainer=trainer)).stdout
        assert "Chose trainer.epochs" in said
        assert "Replay a: 71 samples, 1 pass\nReplay b: 33 samples, 1 pass\n" in said
        return
    stream = desk.stream(desk.spec("new.jsonl", replay=replay, trainer={"epochs": epochs}))
    replayed = sorted((line["source"], line["index"]) for line in stream if line["replay"])
    assert replayed == sorted(
        ([("a", i) for i in range(71)] + [("b", i) for i in range(33)]) * times
    )
    assert len(stream) - len(replayed) == epochs * 38


@pytest.mark.parametrize(
    ("replay", "trainer", "reason"),
    [
        ({"fraction": 0.1}, {}, "replaces replay.fraction"),
        ({"fraction": "auto"}, {}, "replaces replay.fraction"),
        ({"unit": "tokens"}, {}, "counts samples"),
        ({"weight_by": "tokens"}, {}, "equally often"),
        ({"generate": {}}, {}, "needs replay.generate.samples"),
        ({"epochs": 0}, {}, "above 0"),
        ({}, {"epochs": None, "train_steps": 5}, "length is trainer.epochs"),
    ],
)
def test_replay_epochs_is_refused_where_it_has_no_meaning(desk, replay, trainer, reason):
    replay = {"sources": [{"path": "old.jsonl"}], "epochs": 1} | replay
    refused = desk("validate", desk.spec("new.jsonl", replay=replay, trainer=trainer), check=False)
    assert refused.returncode == 2
    assert re.search(f"replay.epochs: .*{reason}", refused.stderr)


def test_a_resumed_job_keeps_its_share_and_its_overlap_without_looking_again(desk):
    desk.write("old.jsonl", tickets(0, 30))
    desk.write("new.jsonl", tickets(100, 26))
    desk.write("check.jsonl", tickets(100, 2) + tickets(500, 2))
    keys = {
        "replay": {"sources": [{"path": "old.jsonl"}], "epochs": 1, "loss": "kl"},
        "checkpoint": {"every_steps": 3},
    }
    assert "2 of the 4 examples" in desk.train("out", "new.jsonl", "check.jsonl", **keys).stderr
    out, again = desk.folder / "out", desk.folder / "again"
    shutil.copytree(next(out.glob("checkpoints/step-*3-*")), again / "checkpoints/step-3-attempt-1")
    assert "2 of the 4" not in desk.train("again", "new.jsonl", "check.jsonl", **keys).stderr
    assert model_digest(again) == model_digest(out)
    whole, resumed = desk.summary("out"), desk.summary("again")
    assert whole["replay_samples"] == 30
    assert whole["eval"]["check"]["verdict"].endswith("only 4 examples; overlaps the training data")
    for key in ("eval", "advice", "first_loss", "last_loss", "replay_samples"):
        assert resumed[key] == whole[key]


def test_the_verdict_follows_the_result(desk):
    desk.write("train.jsonl", tickets(0, 120))
    desk.write("check.jsonl", tickets(500, 24))
    good = desk.train("good", "train.jsonl", "check.jsonl", trainer={"epochs": 12})
    assert re.search(r"\ncheck .* 0.0% to 100.0% +learned\n$", good.stdout)
    assert re.search(r"Training loss .* at the end, with a token accuracy of", good.stdout)
    summary = desk.summary("good")
    first_step = json.loads((desk.folder / "good/metrics.jsonl").read_text().splitlines()[0])
    assert summary["first_loss"] == first_step["loss"] > 10 * summary["last_loss"]

    # Half of the held-out tickets have a label that no training could give.
    rows = tickets(500, 12) + [row | {"response": "other"} for row in tickets(600, 12)]
    desk.write("hard.jsonl", rows)
    desk.train("half", "train.jsonl", "hard.jsonl", trainer={"epochs": 4})
    verdict = desk.summary("half")["eval"]["hard"]["verdict"]
    assert re.match(r"loss fell, but ([5-9]\d|100)% of the answers are wrong", verdict)

    # No model can predict the numbers in the prompts, which these sets score too.
    whole = {"path": "train.jsonl", "train_on": "all"}
    desk.train("whole", whole, "check.jsonl", trainer={"epochs": 2})
    scores = desk.summary("whole")["eval"]["check"]
    assert scores["example_accuracy"] < 0.8 and scores["verdict"].startswith("learned")

    ruined = desk.train(
        "ruined",
        "train.jsonl",
        "check.jsonl",
        model={"from": "./good"},
        trainer={"learning_rate": 2e4},
    )
    assert "Did you mean 2e-4?" in ruined.stderr
    assert "learned" not in ruined.stdout
    assert re.search("no better than a .*guess.*lower trainer.learning_rate", ruined.stdout)

    desk.write("new.jsonl", [row | {"response": "zzzzzz"} for row in tickets(700, 80)])
    later = desk.train("later", "new.jsonl", model={"from": "./good"}, replay={"from": "good"})
    assert "forgotten (replayed)" in later.stdout
    assert "raise replay.fraction from 0.05" in later.stdout
    assert "judged by its training loss" in later.stdout

    # What the model was trained on counts, also if the job does not replay it.
    desk.write("seen.jsonl", tickets(7, 3))
    assert re.search(
        r"3 of the 3 examples .* also in the data train that job \w+ trained on",
        desk.warnings("new.jsonl", "seen.jsonl", model={"from": "./later"}),
    )
