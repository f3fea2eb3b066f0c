"""job:ID as the model of a command."""

import json
import os
from pathlib import Path

import pytest
from harness import BIN, ENDLESS, Client, run


@pytest.fixture
def owner(coordinator, tmp_path):
    """The admin may download this user's jobs, but does not share their folders."""
    coordinator("user", "add", "owner", "--file", tmp_path / "state/owner.yaml")
    return Client(tmp_path / "state/owner.yaml")


def generate(client, model, cache, **options):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    words = ["generate", model, "Hello", "--max-tokens", "8", "-o", "json"]
    return client(*words, env=environment, **options)


def names_in(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def test_a_finished_job_is_read_in_place_or_downloaded_once(coordinator, owner, tmp_path):
    job = owner.submit(10)
    folder = owner.succeeded(job)["output_dir"]
    cache = tmp_path / "mine"
    expected = json.loads(generate(owner, folder, cache).stdout)
    assert json.loads(generate(owner, f"job:{job}", cache).stdout) == expected
    assert not (cache / "traind/jobs").exists()

    # This is what a killed download leaves.
    kept = cache / "traind/jobs" / job
    (kept / ".download/model").mkdir(parents=True)
    (kept / ".download/model/stray.json").write_text("{")
    first, second = (generate(coordinator, f"job:{job}", cache) for _ in range(2))
    assert json.loads(first.stdout) == json.loads(second.stdout) == expected
    assert "Downloading" in first.stderr
    assert "Downloading" not in second.stderr
    assert names_in(kept / "result") == ["manifest.json", "model", "spec.yaml", "summary.json"]
    assert names_in(kept / "result/model") == names_in(Path(folder) / "model")


def test_a_running_job_gives_its_newest_checkpoint(coordinator, owner, tmp_path):
    job = owner.submit(ENDLESS, checkpoint={"every_steps": 5, "keep": 1})
    waiting = owner.submit(10, 2)
    cache = tmp_path / "mine"
    refused = generate(owner, f"job:{waiting}", cache, check=False)
    assert refused.returncode == 1
    assert f"job:{waiting}: the job is QUEUED, and has saved no checkpoint yet" in refused.stderr
    owner("cancel", waiting)

    owner.until(job, lambda now: now["checkpoint_step"] > 0)
    assert "is RUNNING" in generate(coordinator, f"job:{job}", cache).stderr
    kept = cache / "traind/jobs" / job
    (first,) = names_in(kept)
    assert list(kept.rglob("*.safetensors"))
    assert not list(kept.rglob("*.optimizer"))

    owner.beyond(job, int(first.removeprefix("step-")))
    step = json.loads(owner("pause", job, "-o", "json").stdout)["checkpoint_step"]
    answers = [generate(client, f"job:{job}", cache).stdout for client in (owner, coordinator)]
    assert answers[0] == answers[1]
    assert names_in(kept) == [f"step-{step}"]


def test_a_job_that_cannot_be_had_is_named(coordinator, owner, tmp_path):
    job = coordinator.submit(2)
    coordinator.succeeded(job)
    for model, code, text in [(f"job:{job}", 3, "belongs to admin"), ("job:none", 1, "no job")]:
        refused = generate(owner, model, tmp_path / "mine", check=False)
        assert refused.returncode == code
        assert f"{model}: " in refused.stderr
        assert text in refused.stderr
    alone = run(BIN / "trainctl", "generate", f"job:{job}", "Hello", check=False)
    assert alone.returncode == 2
    assert "needs a coordinator" in alone.stderr
