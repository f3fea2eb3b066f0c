"""`eval.tasks` and `eval.sample_prompts` of a job."""

import shutil

import pytest
from colours import read_rows, summary_of, train, trainctl, write_job
from harness import model_digest

TASK = "test-exact_match"


def evaluations(output):
    steps = read_rows(output / "metrics.jsonl")
    return {
        step["step"]: (step["tasks"], step["sample_answers"]) for step in steps if step.get("tasks")
    }


def rewind(colours, name, step):
    """Copies the trained job's folder as it was after this step."""
    output = shutil.copytree(colours / "trained", colours / name)
    for folder in [output / "model", *(output / "checkpoints").iterdir()]:
        if not folder.name.startswith(f"step-{step:08}"):
            shutil.rmtree(folder)
    for file in ["manifest.json", "summary.json"]:
        (output / file).unlink()
    return output


def test_a_job_reports_scores_and_answers_which_change_no_weight(colours):
    trained = colours / "trained"
    summary, steps = summary_of(trained), evaluations(trained)
    assert list(steps) == [10, 20, 30, 40, 50, 60]
    for name, metric, examples in [(TASK, "exact_match", 20), ("quiz", "choice", 12)]:
        before, after = (summary["tasks"][name][when] for when in ("before", "after"))
        assert (after["metric"], after["examples"]) == (metric, examples)
        assert before["value"] < 0.5 < after["value"]
        assert steps[60][0][name] == after
    first, *_, sample = summary["sample_answers"]
    expected = {"prompt": "60 sky", "answer": "blue", "expected": "blue", "correct": True}
    assert first == expected | {"task": TASK}
    assert sample["prompt"] == "1 sky"
    assert sample["answer"] + "\n" == trainctl("generate", trained, "1 sky").stdout
    assert len(summary["sample_answers"]) == len(summary["sample_answers_before"]) == 4
    assert summary["sample_answers_before"][0]["correct"] is False
    train(colours, "plain", "eval={}")
    assert model_digest(colours / "plain") == model_digest(trained)


def test_keep_best_and_early_stopping_go_by_a_task(colours):
    scores = {
        step: tasks[TASK]["value"] for step, (tasks, _) in evaluations(colours / "trained").items()
    }
    best = max(scores, key=scores.get)
    assert 10 < best < 60, scores
    # Without a held-out set, the job goes by its first task.
    watch = ["eval.keep_best=true", "eval.early_stopping={patience: 1}"]
    train(colours, "watched", *watch, f"eval.tasks.0.name={TASK}", "data.eval=[]")
    summary = summary_of(colours / "watched")
    stop = next(step for step in list(scores)[1:] if scores[step] <= scores[step - 10])
    assert (summary["best_step"], summary["steps"]) == (stop - 10, stop)
    assert summary["tasks"][TASK]["after"]["value"] == scores[stop - 10]
    # The loss falls to the end, and the task's score does not rise.
    train(colours, "named", "eval.keep_best=true", f"eval.monitor={TASK}")
    assert summary_of(colours / "named")["best_step"] == best
    # To name the task that it went by changes nothing, and to change the task is told.
    for name, change in [("same", f"eval.monitor={TASK}"), ("other", "eval.tasks.0.limit=19")]:
        output = shutil.copytree(colours / "watched", colours / name)
        shutil.rmtree(output / "model")
        said = train(
            colours, name, *watch, f"eval.tasks.0.name={TASK}", "data.eval=[]", change
        ).stderr
        assert ("no longer counts" in said) == (name == "other")
        assert summary_of(output)["best_step"] == (stop - 10 if name == "same" else 0)


@pytest.mark.parametrize("more", ["trainer.shard_weights=true", "model.lora={r: 2}"])
def test_ranks_share_the_questions_and_find_the_same(colours, tmp_path, more):
    write_job(tmp_path)
    start = [f"model.from={colours / 'trained'}", "trainer.train_steps=1", "resources.ranks=2"]
    train(tmp_path, "two", *start, more)
    one, two = summary_of(colours / "trained"), summary_of(tmp_path / "two")
    assert two["sample_answers_before"] == one["sample_answers"]
    for name, result in one["tasks"].items():
        assert two["tasks"][name]["before"] == result["after"]


def test_a_resumed_job_has_the_same_results_unless_a_task_has_changed(colours):
    trained, resumed = colours / "trained", rewind(colours, "resumed", 40)
    train(colours, "resumed")
    assert evaluations(resumed) == evaluations(trained)
    for key in ["tasks", "sample_answers", "sample_answers_before"]:
        assert summary_of(resumed)[key] == summary_of(trained)[key]

    changed = rewind(colours, "changed", 40)
    assert (
        "task quiz is new or has changed"
        in train(colours, "changed", "eval.tasks.1.limit=5").stderr
    )
    tasks = summary_of(changed)["tasks"]
    assert tasks[TASK] == summary_of(trained)["tasks"][TASK]
    assert "before" not in tasks["quiz"] and tasks["quiz"]["after"]["examples"] == 5
    assert model_digest(changed) == model_digest(trained)


def test_a_task_is_asked_with_the_template_of_the_training_data(tmp_path):
    write_job(tmp_path)
    train(
        tmp_path,
        "out",
        "data.train.0.template=alpaca",
        "data.max_seq_len=250",
        "data.eval=[]",
        "trainer.train_steps=2",
    )
    answer = summary_of(tmp_path / "out")["sample_answers"][-1]["answer"]
    generated = trainctl("generate", tmp_path / "out", "1 sky", "--max-tokens", 128).stdout
    assert generated[:20] == answer[:20]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("eval.tasks.0.metric=loss", "eval.tasks[0].metric: unknown value"),
        ("eval.tasks.1.pattern=a", "eval.tasks[1].pattern: applies only to"),
        ("eval.tasks.0.pattern=(", "eval.tasks[0]: pattern: the regular expression"),
        ("eval.tasks=[{path: a, name: x}, {path: b, name: x}]", "eval.tasks[1].name: a source or"),
        ("eval.tasks.1.path=test.jsonl", "expected question, choices and answer"),
        ("eval={keep_best: true, monitor: quis, tasks: [{path: quiz.jsonl}]}", "mean 'quiz'"),
    ],
)
def test_validate_finds_a_bad_task(tmp_path, override, message):
    write_job(tmp_path)
    done = trainctl("validate", tmp_path / "job.json", "--set", override, check=False)
    assert done.returncode != 0 and message in done.stderr
