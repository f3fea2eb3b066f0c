"""Variants of a job from its saved spec, and jobs that go on with another length or rate."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from harness import BIN, DATA, ENDLESS, Coordinator, eventually, model_digest, run, write_spec

CONSTANT = {"schedule": {"type": "constant"}}
LONGER = ["--set", "trainer.train_steps=40"]
# Packed rows that wait, replay and dropout all have to continue.
SAVING = {"trainer": CONSTANT, "checkpoint": {"every_steps": 5}, "model": {"dropout": 0.1}}


def trainctl(*arguments, **options):
    return run(BIN / "trainctl", *arguments, **options)


def train(folder, steps, *flags, **keys):
    folder.mkdir(exist_ok=True)
    trainctl("run", write_spec(folder, steps, **keys), "--output-dir", folder / "out", *flags)
    return folder / "out"


def column(output, name):
    lines = (Path(output) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)[name] for line in lines]


def refusal(*arguments, code=2, command=trainctl):
    result = command(*arguments, check=False)
    assert result.returncode == code, result.stderr
    return result.stderr


def lose_checkpoints_after(output, step):
    for checkpoint in (output / "checkpoints").glob("step-*"):
        if int(checkpoint.name.split("-")[1]) > step:
            shutil.rmtree(checkpoint)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), 40, **SAVING)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return train(tmp_path_factory.mktemp("short"), 20, **SAVING)


@pytest.fixture
def finished(short, tmp_path):
    return Path(shutil.copytree(short, tmp_path / "out"))


def assert_as_unbroken(output, unbroken):
    assert model_digest(output) == model_digest(unbroken)
    assert column(output, "loss") == column(unbroken, "loss")
    summary = json.loads((Path(output) / "summary.json").read_text())
    assert (summary["state"], summary["steps"]) == ("SUCCEEDED", 40)
    (change,) = json.loads((Path(output) / "manifest.json").read_text())["changes"]
    assert change["step"] == 20
    assert (change["before"]["train_steps"], change["after"]["train_steps"]) == (20, 40)


def test_a_finished_folder_goes_on_to_the_bytes_of_an_unbroken_job(finished, short, unbroken):
    result = trainctl("resume", finished, *LONGER)
    assert "after step 20, trainer.train_steps from 20 to 40" in result.stderr
    assert_as_unbroken(finished, unbroken)
    assert (finished / "spec.yaml").read_text() == (unbroken / "spec.yaml").read_text()
    assert model_digest(finished / "earlier_results/step-00000020") == model_digest(short)

    own = short.parent / "spec.json"
    again = trainctl("run", own, "--output-dir", finished, *LONGER)
    assert "is not trained again" in again.stderr
    assert "trainctl resume FOLDER --set" in refusal("run", own, "--output-dir", finished)
    assert "is not trained again" in trainctl("resume", finished).stderr
    assert len(list((finished / "earlier_results").iterdir())) == 1


@pytest.mark.parametrize("moment", ["spec_changes.json", "checkpoints/step-00000025-attempt-2"])
def test_a_kill_after_the_change_loses_neither_it_nor_the_bytes(finished, unbroken, moment):
    command = subprocess.Popen([BIN / "trainctl", "resume", finished, *LONGER])
    while not (finished / moment).exists():
        assert command.poll() is None
    command.kill()
    command.wait()
    eventually(lambda: "is writing" not in trainctl("resume", finished, check=False).stderr)
    assert_as_unbroken(finished, unbroken)


def test_a_coordinators_job_goes_on_through_a_kill(tmp_path, unbroken):
    with Coordinator(tmp_path) as coordinator:
        job = coordinator.submit(20, **SAVING)
        coordinator.succeeded(job)
        assert "--set trainer.train_steps=40" in refusal("resume", job, code=1, command=coordinator)
        coordinator("download", job, tmp_path / "copy")
        assert json.loads(coordinator("resume", job, *LONGER, "-o", "json").stdout)["id"] == job
        coordinator.process.kill()
    with Coordinator(tmp_path) as coordinator:
        coordinator("resume", job, *LONGER)
        done = coordinator.succeeded(job)
        assert [change["step"] for change in done["changes"]] == [20]
        assert done["summary"]["steps"] == done["spec"]["trainer"]["train_steps"] == 40
        assert_as_unbroken(done["output_dir"], unbroken)
        coordinator("download", job, tmp_path / "copy")
        assert_as_unbroken(tmp_path / "copy", unbroken)
        steps = coordinator("metrics", job, "-o", "json").stdout.splitlines()
        assert [json.loads(line)["loss"] for line in steps] == column(unbroken, "loss")


def test_a_paused_job_takes_another_rate_from_its_step_on(coordinator):
    job = coordinator.submit(ENDLESS, ranks=2)
    coordinator.beyond(job, 2)
    slower = ["--set", "trainer.learning_rate=1e-5", "--set", "trainer.schedule.type=constant"]
    assert "pause it first" in refusal("resume", job, *slower, code=1, command=coordinator)
    coordinator("pause", job)
    step = coordinator.get(job)["checkpoint_step"]
    error = refusal("resume", job, "--set", "trainer.seed=1", command=coordinator)
    assert "trainer.seed" in error
    assert coordinator.get(job)["state"] == "PAUSED"

    ending = ["--set", f"trainer.train_steps={step + 3}"]
    coordinator("resume", job, *slower, *ending, "--set", "trainer.schedule.warmup_steps=0")
    done = coordinator.succeeded(job)
    rates = column(done["output_dir"], "learning_rate")
    assert rates[step:] == [1e-5] * 3
    assert rates[:2] == pytest.approx([3e-3 / 200, 2 * 3e-3 / 200])


def test_steps_before_a_change_are_taken_again_as_they_were(tmp_path):
    """The first job ends within a cosine's decay, and with the short last step of its data."""
    epochs = {"trainer": {"train_steps": None, "epochs": 0.3}, "checkpoint": {"every_steps": 2}}
    output = train(tmp_path, 0, "--set", "checkpoint.keep=100", ranks=2, **epochs)
    first = len(column(output, "step"))
    trainctl("resume", output, "--set", "trainer.epochs=0.5", "--set", "trainer.learning_rate=1e-3")
    trainctl("resume", output, "--set", f"trainer.train_steps={3 * first}")
    expected = model_digest(output), column(output, "loss"), column(output, "learning_rate")
    assert first > 3 and len(expected[1]) == 3 * first

    lose_checkpoints_after(output, 2)
    shutil.rmtree(output / "model")
    trainctl("resume", output)
    assert (
        model_digest(output),
        column(output, "loss"),
        column(output, "learning_rate"),
    ) == expected


def test_the_rate_follows_the_new_keys_but_never_warms_up_again(tmp_path):
    keys = {"trainer": {"schedule": {"warmup_fraction": 0.25}}}
    output = train(tmp_path / "short", 4, **keys)
    trainctl("resume", output, "--set", "trainer.train_steps=8")
    planned = column(train(tmp_path / "long", 8, **keys), "learning_rate")
    assert column(output, "learning_rate")[4:] == planned[4:]
    trainctl("resume", output, "--set", "trainer.train_steps=48")
    rates = column(output, "learning_rate")[8:]
    assert rates == sorted(rates, reverse=True) and rates[0] > 2.5e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("trainer.learning_rate=1e-4", "has taken all its 20 steps"),
        ("trainer.train_steps=10", "the job is at 20 already"),
        ("trainer.epochs=0.01", "trainer.epochs: counts from the job's start"),
        ("trainer.batch_size=8", "differs in trainer.batch_size"),
    ],
)
def test_a_change_that_cannot_take_effect_leaves_the_result(finished, short, change, message):
    assert message in refusal("resume", finished, "--set", change)
    assert model_digest(finished) == model_digest(short)
    assert not (finished / "spec_changes.json").exists()


def test_a_change_that_fails_at_its_start_leaves_the_result_and_can_be_undone(finished, short):
    assert "eval.monitor" in refusal("resume", finished, *LONGER, "--set", "eval.monitor=typo")
    assert model_digest(finished) == model_digest(short)
    undo = ["trainer.train_steps=20", "eval.monitor=null", "output.dtype=bf16"]
    log = trainctl("resume", finished, *(f"--set={change}" for change in undo)).stderr
    assert "is not trained again" in log and "output.dtype has no effect" in log
    assert not (finished / "earlier_results").exists()


def test_a_job_goes_on_after_its_file_was_renamed(tmp_path):
    (tmp_path / "a.txt").write_text("one two three four\n" * 200)
    output = train(tmp_path, 2, data={"train": [{"path": "a.txt"}]})
    moved = (tmp_path / "a.txt").rename(tmp_path / "b.txt")
    trainctl("resume", output, "--set=trainer.train_steps=3", f"--set=data.train.0.path={moved}")
    assert column(output, "step") == [1, 2, 3]


def test_a_result_stays_while_it_is_the_base_of_an_adapter(coordinator, tmp_path):
    base = coordinator.submit(2)
    coordinator.succeeded(base)
    lora = ["--set", f"model={{from: 'job:{base}', lora: {{r: 2}}}}"]
    adapter = coordinator.submit(2, flags=lora)
    coordinator.succeeded(adapter)
    error = refusal("resume", base, *LONGER, code=1, command=coordinator)
    assert f"job {adapter} has an adapter" in error
    coordinator("resume", adapter, "--set", "trainer.train_steps=4")
    assert coordinator.succeeded(adapter)["step"] == 4
    heir = coordinator.submit(2, flags=["--set", f"model={{from: 'job:{adapter}', lora: {{}}}}"])
    coordinator.succeeded(heir)
    coordinator("delete", adapter)
    assert f"job {heir} has an" in refusal("resume", base, *LONGER, code=1, command=coordinator)


PAIRS = [{"prompt": f"Say {n}", "chosen": f"{n}", "rejected": "no"} for n in range(40)]


def child_keys(kind, parent, folder):
    (folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in PAIRS))
    start = {"config": None, "from": str(parent)}
    teacher = {"type": "distill", "teacher": str(parent)}
    return {
        "adapter on the result": {"model": start | {"lora": {"r": 2}}},
        "adapter on a checkpoint": {"model": start | {"lora": {"r": 2}, "checkpoint": 10}},
        "all weights from a checkpoint": {"model": start | {"checkpoint": 10}},
        "kl": {"model": start, "replay": {"loss": "kl"}},
        "dpo": {
            "model": start,
            "data": {"train": [{"path": str(folder / "pairs.jsonl")}]},
            "replay": None,
            "trainer": {"objective": {"type": "dpo"}, "batch_size": 1},
        },
        "teacher": {"trainer": {"objective": teacher}},
    }[kind]


def test_jobs_keep_the_models_that_their_parent_prunes_or_replaces(finished, tmp_path):
    def loss(model):
        text = DATA / "prose.txt"
        return json.loads(trainctl("evaluate", model, "--data", text, "-o", "json").stdout)

    adapters = ["adapter on the result", "adapter on a checkpoint"]
    kinds = [*adapters, "all weights from a checkpoint", "kl", "dpo", "teacher"]
    children = {k: train(tmp_path / k, 2, **child_keys(k, finished, tmp_path)) for k in kinds}
    losses = {kind: loss(children[kind]) for kind in adapters}
    trainctl("resume", finished, *LONGER)
    assert not list(finished.glob("checkpoints/step-00000010*"))
    for kind, child in children.items():
        # A large model has no copy.
        shutil.rmtree(child / "kept_inputs")
        assert kind not in adapters or loss(child) == losses[kind], kind
        # A job refuses other weights than it started with, as the last of these tests shows.
        trainctl("resume", child, "--set", "trainer.train_steps=3")
        assert column(child, "step") == [1, 2, 3], kind
        assert (child / "kept_models").exists() == (kind != "all weights from a checkpoint")
        assert not list(child.glob("kept_models/*/*.optimizer"))


def test_a_model_outside_any_job_is_not_linked(short, tmp_path):
    model = shutil.copytree(short / "model", tmp_path / "model files")
    (model / "spec.yaml").touch()
    output = train(model, 1, **child_keys("adapter on the result", model, tmp_path))
    assert (output / "adapter").exists() and not (output / "kept_models").exists()


def test_a_start_on_another_file_system_gives_a_warning(short, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert os.stat(folder).st_dev != short.stat().st_dev
        spec = write_spec(tmp_path, 1, **child_keys("adapter on a checkpoint", short, tmp_path))
        said = trainctl("run", spec, "--output-dir", folder).stderr
        assert said.count("cannot keep hard links") == 1
        assert not Path(folder, "kept_models").exists()


@pytest.mark.parametrize("kind", ["adapter on the result", "kl", "teacher"])
def test_a_change_whose_start_is_lost_leaves_the_result(finished, tmp_path, kind):
    child = train(tmp_path / "child", 2, **child_keys(kind, finished, tmp_path))
    result = sorted(child.glob("[am]*/*"))
    shutil.rmtree(child / "kept_models")
    trainctl("resume", finished, "--set", "trainer.train_steps=21")
    assert "have changed" in refusal("resume", child, *LONGER, code=1)
    assert sorted(child.glob("[am]*/*")) == result and not (child / "earlier_results").exists()


VARIANT = ["--set", "trainer.learning_rate=1e-4", "--set", "trainer.optimizer.type=lion"]


def test_a_saved_spec_with_set_is_the_users_file_with_it(tmp_path):
    """Every default is open here, so the job has to choose them all anew."""
    (tmp_path / "a.txt").write_text("one two three four\n" * 200)
    (tmp_path / "b.txt").write_text("five six seven\n" * 400)
    own = json.loads(write_spec(tmp_path, 0).read_text())
    own = {"model": own["model"], "data": {"max_seq_len": 64, "train": [{"path": "a.txt"}]}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(own))
    trainctl("run", "job.yaml", "--output-dir", "first", cwd=tmp_path)
    changes = [*VARIANT, "--set", "data.train.0.path=b.txt"]
    for spec, name in [("job.yaml", "own"), ("first/spec.yaml", "saved")]:
        trainctl("run", spec, "--output-dir", name, *changes, cwd=tmp_path)
    assert (tmp_path / "saved/spec.yaml").read_text() == (tmp_path / "own/spec.yaml").read_text()
    assert model_digest(tmp_path / "saved") == model_digest(tmp_path / "own")


def test_a_jobs_id_with_set_is_the_users_file_with_it(coordinator, tmp_path):
    job = coordinator.submit(4)
    coordinator.succeeded(job)
    own = coordinator.succeeded(coordinator.submit(4, flags=VARIANT))
    variant = coordinator.succeeded(coordinator("submit", f"job:{job}", *VARIANT).stdout.strip())
    assert variant["spec"] == own["spec"]
    assert variant["spec"]["trainer"]["schedule"]["min_learning_rate"] == pytest.approx(1e-5)
    assert model_digest(variant["output_dir"]) == model_digest(own["output_dir"])
    plan = coordinator("plan", f"job:{job}", "--set", "trainer.train_steps=9", "-o", "json")
    assert json.loads(plan.stdout)["steps"] == 9

    coordinator("user", "add", "other", "--file", tmp_path / "other.yaml")
    error = refusal("--config", tmp_path / "other.yaml", "submit", f"job:{job}", code=3)
    assert "only its owner" in error
    assert "needs a coordinator" in refusal("validate", f"job:{job}")
