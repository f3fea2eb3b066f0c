"""Steps that count examples, things done each epoch, and the choice of a checkpoint."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from harness import BIN, Client, Coordinator, model_digest, run

EPOCH = 20


def trainctl(*words, code=0):
    environment = {key: value for key, value in os.environ.items() if key != "TRAIND_CONFIG"}
    result = run(BIN / "trainctl", *words, check=False, env=environment)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def write_job(folder, **more):
    """The held-out answers differ from the trained ones, so their loss falls and then rises."""
    for name, count, letter in ("new", EPOCH, "x"), ("old", 9, "y"), ("held", 3, "z"):
        rows = ({"prompt": f"{name}{i}", "response": letter * (1 + i % 7)} for i in range(count))
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    spec = {
        "model": {"config": {"model_type": "llama", "num_attention_heads": 2, **shape}},
        "data": {"max_seq_len": 96, "train": [{"path": "new.jsonl"}]},
        "trainer": {"learning_rate": 0.03, "examples_per_step": 6, "epochs": 2},
    }
    spec["data"]["eval"] = [{"path": "held.jsonl"}]
    for key, value in more.items():
        spec[key] = spec.get(key, {}) | value
    (folder / "job.json").write_text(json.dumps(spec))
    return folder / "job.json"


def sets(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


def metrics(output):
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def checkpoints(output):
    return {int(path.name.split("-")[1]): path for path in output.glob("checkpoints/step-*")}


def evaluated(steps):
    return [step["step"] for step in steps if step["eval"]]


def rewind(output, copy, step):
    """Leaves in `copy` what a kill after the step's checkpoint would have."""
    shutil.copytree(output, copy, ignore=shutil.ignore_patterns("model", "summary.json"))
    (copy / "manifest.json").unlink()
    for later, path in checkpoints(copy).items():
        if later > step:
            shutil.rmtree(path)


EACH_EPOCH = {
    "trainer": {"epochs": 4, "split_epochs": True, "optimizer": {"type": "adamw"}},
    "eval": {"every_epochs": 1},
    "checkpoint": {"every_epochs": 1, "keep_all": True},
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The output folder of a job that evaluated and saved after each of four epochs."""
    folder = tmp_path_factory.mktemp("first")
    trainctl("run", write_job(folder, **EACH_EPOCH), "--output-dir", folder / "out")
    return folder / "out"


def best_step(output):
    steps = [step for step in metrics(output) if step["eval"]]
    best = min(steps, key=lambda step: step["eval"]["held"]["loss"])
    assert best is not steps[-1]
    return best["step"]


def test_each_epoch_is_evaluated_and_kept_and_the_plan_agrees(first):
    steps = metrics(first)
    assert [step["samples"] for step in steps] == [6, 6, 6, 2] * 4
    assert evaluated(steps) == sorted(checkpoints(first)) == [4, 8, 12, 16]
    assert " every: " not in (first / "spec.yaml").read_text()
    spec = first.parent / "job.json"
    plan = json.loads(trainctl("plan", spec, "-o", "json").stdout)
    assert (plan["steps"], plan["samples"], plan["examples_per_step"]) == (16, 80, 5)
    stats = json.loads(trainctl("data", "stats", spec, "-o", "json").stdout)["packing"]
    assert (stats["steps"], stats["lost_tokens"], stats["profile"]) == (4, 0, [])


def test_a_job_resumes_on_other_ranks_with_the_same_steps(first, tmp_path):
    rewind(first, tmp_path / "out", 8)
    spec = first.parent / "job.json"
    trainctl("run", spec, "--output-dir", tmp_path / "out", *sets("resources.ranks=3"))
    for ours, theirs in zip(metrics(tmp_path / "out"), metrics(first), strict=True):
        assert (ours["samples"], ours["tokens"]) == (theirs["samples"], theirs["tokens"])
        assert ours["eval"].keys() == theirs["eval"].keys()
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=1e-3)


@pytest.mark.parametrize(
    "size",
    [[], ["trainer.examples_per_step=null", "trainer.batch_size=2", "data.packing_ratio=4"]],
    ids=["examples", "rows that wait"],
)
def test_fractions_of_epochs_count_trained_new_samples_across_a_resume(tmp_path, size):
    spec = write_job(
        tmp_path,
        replay={"fraction": 0.3, "sources": [{"path": "old.jsonl"}]},
        eval={"every_epochs": 0.75, "early_stopping": {"patience": 100}},
        checkpoint={"every_epochs": 0.5, "keep_all": True},
    )
    trainctl("run", spec, "--output-dir", tmp_path / "a", *sets(*size))
    steps = metrics(tmp_path / "a")
    seen = list(itertools.accumulate(step["samples"] - step["replay_samples"] for step in steps))

    def reaching(*marks):
        found = {1 + next(i for i, count in enumerate(seen) if count >= mark) for mark in marks}
        return sorted(found | {len(steps)})

    assert seen[-1] == 2 * EPOCH
    assert evaluated(steps) == reaching(15, 30)
    assert sorted(checkpoints(tmp_path / "a")) == reaching(10, 20, 30, 40)
    rewind(tmp_path / "a", tmp_path / "b", reaching(10)[0])
    trainctl("run", spec, "--output-dir", tmp_path / "b", *sets(*size))
    assert evaluated(metrics(tmp_path / "b")) == evaluated(steps)
    assert checkpoints(tmp_path / "b").keys() == checkpoints(tmp_path / "a").keys()
    assert model_digest(tmp_path / "b") == model_digest(tmp_path / "a")


def test_the_plan_tells_examples_from_rows_and_no_micro_batch_outgrows_the_step(tmp_path):
    rows = ["trainer.examples_per_step=null", "trainer.batch_size=4", "data.packing_ratio=2"]
    words = ["plan", write_job(tmp_path), *sets(*rows, "trainer.micro_batch_size=8")]
    result = trainctl(*words)
    assert "a step has about 8 examples" in result.stderr
    assert " 4 of a step's 4 rows" in result.stdout
    assert json.loads(trainctl(*words, "-o", "json").stdout)["micro_batch_size"] == 4


@pytest.mark.parametrize(
    "given, key",
    [
        (["trainer.batch_size=4"], "trainer.examples_per_step: replaces batch_size"),
        (["trainer.examples_per_step=0"], "trainer.examples_per_step: must be from 1"),
        (["trainer.examples_per_step=2000000"], "trainer.examples_per_step: must be from 1"),
        (["data.packing_ratio=dense"], "data.packing_ratio: does not apply"),
        (["data.max_packing_ratio=3"], "data.max_packing_ratio: does not apply"),
        (["trainer={split_epochs: true}"], "trainer.split_epochs: needs"),
        (["trainer.schedule={warmup_steps: 1, warmup_fraction: 0}"], "warmup_steps: replaces"),
        (["trainer.schedule.warmup_steps=-1"], "warmup_steps: must be from 0"),
        (["trainer.schedule={type: infinite_cosine, convention: transformers}"], "convention: "),
        (["trainer.schedule.convention=hf"], "convention: unknown value"),
        (["eval={every_epochs: 1, every_steps: 1}"], "eval.every_epochs: replaces"),
        (["checkpoint.every_epochs=0"], "checkpoint.every_epochs: must be above 0"),
        (["checkpoint={keep: 2, keep_all: true}"], "checkpoint.keep_all: replaces"),
        (["checkpoint.keep=all"], "keep_all"),
        (["model={from: /a, checkpoint: -4}"], "model.checkpoint: expected last, best"),
    ],
)
def test_keys_that_cannot_apply_are_refused(tmp_path, given, key):
    assert key in trainctl("validate", write_job(tmp_path), *sets(*given), code=2).stderr


def exported(model, folder, *flags):
    shutil.rmtree(folder / "model", ignore_errors=True)
    trainctl("export", model, "--out", folder / "model", "--format", "hf", *flags)
    return model_digest(folder)


def test_commands_take_the_best_checkpoint_or_that_of_a_step(first, tmp_path):
    best = exported(checkpoints(first)[best_step(first)], tmp_path)
    assert exported(first, tmp_path, "--checkpoint", "best") == best
    assert exported(first, tmp_path, "--checkpoint", "last") != best
    words = ["evaluate", first, checkpoints(first)[8], "--data", first.parent / "held.jsonl"]
    results = json.loads(trainctl(*words, "--checkpoint", "8", "-o", "json").stdout)["results"]
    assert results[0]["value"] == results[1]["value"]
    for command in ["generate", first, "Hi"], ["chat", first], words:
        error = trainctl(*command, "--checkpoint", "5", code=1).stderr
        assert "no checkpoint of step 5; it has steps 4, 8, 12, 16" in error
    error = trainctl("generate", first / "model", "Hi", "--checkpoint", "4", code=1).stderr
    assert "is the model of step 16; name its job's output folder" in error
    error = trainctl("generate", "owner/name", "Hi", "--checkpoint", "best", code=2).stderr
    assert "--checkpoint: needs a job" in error


def test_a_best_checkpoint_that_was_not_kept_names_the_key(first, tmp_path):
    copy = shutil.copytree(first, tmp_path / "out")
    shutil.rmtree(checkpoints(copy)[best_step(first)])
    words = ["generate", copy, "Hi", "--checkpoint", "best"]
    error = trainctl(*words, code=1).stderr
    assert f"step {best_step(first)}, whose evaluation was the best" in error
    assert "eval.keep_best: true" in error
    (copy / "metrics.jsonl").write_text('{"step":1,"eval":{"held\n')
    assert "train with eval.keep_best: true" in trainctl(*words, code=1).stderr


def test_the_best_step_of_the_metrics_is_the_one_that_keep_best_exports(first, tmp_path):
    output = tmp_path / "out"
    trainctl("run", first.parent / "job.json", "--output-dir", output, "--set=eval.keep_best=true")
    best = exported(output, tmp_path, "--checkpoint", "best")
    assert best == exported(output, tmp_path) == exported(first, tmp_path, "--checkpoint", "best")
    assert exported(output, tmp_path, "--checkpoint", "16") == exported(first, tmp_path)


def test_a_later_job_replays_only_what_its_checkpoint_had_seen(tmp_path):
    spec = write_job(tmp_path, checkpoint={"every_steps": 2, "keep_all": True})
    trainctl("run", spec, "--output-dir", tmp_path / "out")
    later = ["replay.from=out", "data.train.0.path=old.jsonl"]
    for choice, seen in ("2", 12), ("last", EPOCH):
        model = f"model={{from: out, checkpoint: {choice}}}"
        assert (
            f"Replay new: {seen} samples" in trainctl("validate", spec, *sets(model, *later)).stdout
        )


def test_a_coordinator_shows_each_epoch_and_takes_a_chosen_checkpoint(first, tmp_path):
    with Coordinator(tmp_path) as admin:
        admin("user", "add", "owner", "--file", tmp_path / "state/owner.yaml")
        owner = Client(tmp_path / "state/owner.yaml")
        # The earlier job's folder is not shared, so only what is needed is uploaded.
        spec = write_job(tmp_path, eval={"every_epochs": 0.7}, checkpoint={"every_epochs": 1})
        model = f"model={{from: {first}, checkpoint: best}}"
        job = owner("submit", spec, *sets(model)).stdout.strip()
        done = owner.succeeded(job)
        start = metrics(first)[best_step(first) - 1]["eval"]["held"]["loss"]
        assert done["summary"]["eval"]["held"]["before"] == pytest.approx(start, rel=1e-5)
        details = json.loads(admin.fetch(f"api/jobs/{job}")[1])
        assert [step["step"] for step in details["evaluations"]] == [3, 5, 7]

        words = ["export", f"job:{job}", "--out", tmp_path / "model", "--format", "hf"]
        refused = admin(*words, "--checkpoint", "4", check=False)
        assert refused.returncode == 1
        assert f"trainctl download {job} --checkpoints" in refused.stderr
        owner(*words, "--checkpoint", "4")
        chosen = model_digest(tmp_path)
        assert chosen == exported(checkpoints(Path(done["output_dir"]))[4], tmp_path)
