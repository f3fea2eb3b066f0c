"""Sharing, retention and a moved state folder, with real ranks."""

import json
import shutil
from pathlib import Path

import pytest
from harness import ENDLESS, Client, Coordinator, eventually, model_digest, write_spec


def submit_after(coordinator, parent, steps, **more):
    """A job that starts from `parent`, and replays its data."""
    path = write_spec(coordinator.config.parent.parent, steps, **more)
    spec = json.loads(path.read_text())
    spec["model"] = {"from": f"job:{parent}", **more.get("model", {})}
    spec["replay"] = {"from": f"job:{parent}", "fraction": 0.2}
    path.write_text(json.dumps(spec))
    return coordinator("submit", path).stdout.strip()


def files_below(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_jobs_go_on_in_a_state_folder_at_another_path(tmp_path, carry):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    lora = {"model": {"lora": {"r": 2}}}
    # Without a data root, the data is uploaded into the state folder.
    with Coordinator(old, flags=()) as coordinator:
        base = coordinator.submit(2)
        coordinator.succeeded(base)
        unbroken = submit_after(coordinator, base, 6, checkpoint={"every_steps": 3}, **lora)
        output = Path(coordinator.succeeded(unbroken)["output_dir"])
        paused = submit_after(coordinator, base, ENDLESS, **lora)
        coordinator.beyond(paused, 0)
        coordinator("pause", paused)
        saved = coordinator.until(paused, lambda job: job["state"] == "PAUSED")["checkpoint_step"]
    carry(old / "state", new / "state")
    original = files_below(old)

    with Coordinator(new, flags=()) as coordinator:
        assert str(old) not in coordinator("list", "-o", "json").stdout
        coordinator("resume", paused)
        coordinator.beyond(paused, saved)
        coordinator("cancel", paused)
        assert f"Resumed after step {saved}" in coordinator("watch", paused, check=False).stderr
        # This job needs the adapter's base, and the uploads of both earlier jobs.
        coordinator.succeeded(submit_after(coordinator, unbroken, 2))
        moved = new / output.relative_to(old)
        assert [path for path, data in files_below(moved).items() if bytes(old) in data] == []
        coordinator("delete", paused)
        assert not (moved.parent / paused).exists()
    assert files_below(old) == original


def test_retention_leaves_what_downloads_and_later_jobs_need(tmp_path):
    with Coordinator(tmp_path, flags=("--retention-size", "0")) as coordinator:
        job = coordinator.submit(4, checkpoint={"every_steps": 2})
        output = Path(coordinator.succeeded(job)["output_dir"])
        eventually(lambda: coordinator.get(job)["checkpoint_bytes"] == 0)
        assert list((output / "checkpoints").iterdir()) == []
        assert coordinator.get(job)["disk_bytes"] == sum(map(len, files_below(output).values()))
        coordinator("download", job, tmp_path / "copy")
        assert model_digest(tmp_path / "copy") == model_digest(output)
        later = coordinator.succeeded(submit_after(coordinator, job, 2))
        assert later["summary"]["replay_samples"] > 0


def test_the_operators_limits_hold_and_a_queued_job_names_them(tmp_path):
    limits = ("--user-slots", "2", "--user-slots", "team-a=1", "--max-priority", "3")
    with Coordinator(tmp_path, flags=limits) as coordinator:
        coordinator("user", "add", "team-a", cwd=coordinator.config.parent)
        user = Client(coordinator.config.with_name("team-a.yaml"))
        refused = user("submit", write_spec(tmp_path, 2, priority=4), check=False)
        assert refused.returncode == 2
        assert "--max-priority is 3" in refused.stderr
        first, second = user.submit(ENDLESS), user.submit(ENDLESS)
        user.beyond(first, 0)
        reason = "team-a may use 1 slot, and is using 1"
        assert user.get(second)["wait_reason"] == reason
        assert reason in user("get", second).stdout
        assert reason in user("list").stdout
        assert reason in coordinator.fetch("api/jobs")[1]
        assert reason in coordinator.fetch(f"api/jobs/{second}")[1]
        user.until(first, lambda job: job["disk_bytes"] > 0)
