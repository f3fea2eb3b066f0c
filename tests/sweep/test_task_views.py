"""What trainctl shows of a job's tasks and sample answers."""

import csv
import json

from harness import DATA, write_spec


def test_a_task_ranks_a_sweep_and_shows_in_each_view(coordinator, tmp_path):
    # A model that has learnt the orders prefers their format.
    rows = [{"question": "Send towels.", "choices": ["zzqx", '{"item":'], "answer": 1}] * 2
    (tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tasks = [
        {"path": "test.jsonl", "name": "a", "metric": "choice"},
        {"path": str(DATA / "orders.jsonl"), "name": "b", "metric": "exact_match"},
    ]
    tasks[1] |= {"limit": 1, "max_tokens": 4}
    evaluation = {"tasks": tasks, "sample_prompts": ["Hello"], "every_steps": 20}
    spec = write_spec(tmp_path, 40, eval=evaluation | {"monitor": "a"})
    words = ["sweep", spec, "--no-data-check", "--grid", "trainer.learning_rate=1e-9,2e-2"]
    best, worst = json.loads(coordinator(*words, "-o", "json").stdout)["jobs"]
    assert (best["score"], worst["score"], best["metric"]) == (1, 0, "choice of a")
    assert best["values"] == {"trainer.learning_rate": 2e-2}

    watched = coordinator("watch", best["id"])
    assert "Answers before training:\n" in watched.stderr
    assert "Answers after step 40:\n" in watched.stderr
    assert "  Hello -> " in watched.stderr
    for text in (watched.stdout, coordinator("get", best["id"]).stdout):
        assert "a choice 0.0% 100.0% 0.0% 2" in " ".join(text.split())
        assert "Prompt    Hello\nBefore    " in text
        assert 'Expected  {"item": "towels"' in text
    assert coordinator("metrics", best["id"]).stdout.endswith("  a 100.0%  b 0.0%\n")
    steps = list(csv.DictReader(coordinator("metrics", best["id"], "-o", "csv").stdout.split()))
    added = ["a.choice", "a.choice_stderr", "b.exact_match", "b.exact_match_stderr"]
    before_accuracy = list(steps[0])[: list(steps[0]).index("token_accuracy")]
    assert before_accuracy[-4:] == [f"eval.{name}" for name in added]
    assert [step["eval.a.choice"] for step in steps[-2:]] == ["", "1"]
    compared = coordinator("compare", best["id"], f"job:{worst['id']}").stdout
    assert "eval.a.choice" in compared
    assert "  choice of a\n" in compared
