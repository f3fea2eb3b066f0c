"""`trainctl sweep` and `compare`. test_page.py has the sweep whose coordinator restarts."""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BIN, DATA, ENDLESS, eventually, run, tool, write_spec

RATE = "trainer.learning_rate"


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    # The coordinator's certificate needs this, which would be installed anew in an empty cache.
    tool("openssl", "build")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def trainctl(*words, **options):
    return run(BIN / "trainctl", *words, **options)


def jobs_in(result):
    return json.loads(result.stdout)["jobs"]


@contextlib.contextmanager
def started(*words):
    """A command that runs meanwhile. Its progress goes into the file `progress`."""
    with Path("progress").open("w") as progress:
        command = [BIN / "trainctl", *words, "-o", "json"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=progress, text=True)
        try:
            yield process
        finally:
            process.kill()
            process.communicate()


def until_shown(process, pattern, count=1):
    def shown():
        running = process.poll() is None
        text = Path("progress").read_text()
        found = len(re.findall(pattern, text)) >= count
        assert found or running, text
        return found

    eventually(shown, Path("progress").read_text)


def interrupt(process):
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=90)[0]
    assert process.returncode == 1
    assert "run the same command again" in Path("progress").read_text()
    return json.loads(output)["jobs"]


def test_without_a_coordinator_it_ranks_and_goes_on(tmp_path):
    spec = write_spec(tmp_path, 12, eval={"every_steps": 4}, max_restarts=0)
    words = ["sweep", spec, "--grid", f"{RATE}=1e30,1e-5,1e-2"]
    words += ["trainer.optimizer.betas=[0.9, 0.95]"]
    with started(*words) as killed:
        until_shown(killed, "SUCCEEDED")
    jobs = jobs_in(trainctl(*words, "-o", "json"))
    assert [job["state"] for job in jobs] == ["SUCCEEDED", "SUCCEEDED", "FAILED"]
    assert [job["values"][RATE] for job in jobs] == [1e-2, 1e-5, 1e30]
    assert jobs[0]["values"]["trainer.optimizer.betas"] == [0.9, 0.95]
    assert jobs[1]["id"] in Path("progress").read_text()
    for job in jobs[:2]:
        summary = json.loads(Path(job["output_dir"], "summary.json").read_text())
        assert job["score"] == summary["eval"]["orders"]["after"]
    assert jobs[2]["score"] is None

    table = trainctl(*words).stdout
    assert re.findall(r"^[-\d] +(\w+)", table, re.MULTILINE) == [job["id"] for job in jobs]
    assert "held-out loss; lower is better" in table
    assert f"Job {jobs[2]['id']} failed: " in table
    (folder,) = Path("runs").iterdir()
    assert len(list(folder.glob("job-*/logs/*"))) <= 4
    assert "is RUNNING" not in trainctl(*words, "--output-dir", folder).stderr
    assert "is FAILED" in trainctl(*words, "--retry-failed").stderr
    other = trainctl(*words, "--output-dir", folder, "--set", "trainer.seed=1", check=False)
    assert other.returncode == 2
    assert "holds a sweep with another spec" in other.stderr

    compared = json.loads(trainctl("compare", folder, "-o", "json").stdout)
    assert compared["keys"] == [RATE, "trainer.schedule.min_learning_rate"]
    assert [job["values"][RATE] for job in compared["jobs"]] == [1e30, 1e-5, 1e-2]
    assert compared["jobs"][2]["score"] == jobs[0]["score"]
    assert compared["jobs"][2]["results"]["eval.orders.loss"] == jobs[0]["score"]

    # The higher rate ends at the bottom of both plots.
    text = trainctl("compare", folder / "job-2", folder / "job-3").stdout
    assert re.search(rf"^{RATE} +1e-05 +0.01$", text, re.MULTILINE)
    for title in ("loss", "held-out loss"):
        rows = text.split(f"  {title}\n")[1].splitlines()[:16]
        assert rows[-1].endswith("2")
        assert any(row.endswith("1") for row in rows[:3])
    wrong = trainctl("compare", folder, "--field", "los", check=False)
    assert wrong.returncode == 2
    assert "did you mean 'loss'" in wrong.stderr


def test_one_bad_point_stops_all_before_any_is_submitted(coordinator, tmp_path):
    spec = write_spec(tmp_path, 2)
    bare = ["--set", "replay=null", "--set", "data.train.0.eval_fraction=null"]
    many = [f"trainer.{key}={','.join(map(str, range(1, 18)))}" for key in ("seed", "batch_size")]
    for words, code, text in [
        ([f"{RATE}=1e-3,fast"], 2, "with learning_rate=fast: "),
        (["trainer.learnig_rate=1,2"], 2, "did you mean 'learning_rate'"),
        ([f"{RATE}=1e-3,0.001"], 2, "give the same job"),
        (["resources.ranks=1,3"], 2, "with ranks=3: resources.ranks"),
        (["model.config.model_type=llama,lama"], 2, "'lama' is not supported"),
        (["data.train.0.path=absent.jsonl"], 1, "absent.jsonl"),
        (["data.max_seq_len=64,128", "resources.ranks=3"], 2, "Warning: data.max_seq_len can"),
        (many, 2, "at most 256 jobs"),
        ([f"{RATE}=1,2", "--set", f"{RATE}=3"], 2, "--set has the key too"),
        ([f"{RATE}=1,2", "--stop-worse-half", *bare], 2, "needs held-out data"),
        ([f"{RATE}=1,2", "--slots", "1"], 2, "--slots"),
    ]:
        result = coordinator("sweep", spec, "--grid", *words, check=False)
        assert (result.returncode, text in result.stderr) == (code, True), result.stderr
    assert jobs_in(coordinator("list", "-o", "json")) == []


def test_the_worse_half_stops_with_fewer_slots_than_jobs(coordinator, tmp_path):
    # A good and a bad job get the slots first, and no job comes near its end.
    spec = write_spec(tmp_path, 2000, data={"max_seq_len": 256}, trainer={"batch_size": 1})
    words = ["--config", coordinator.config, "sweep", spec, "--stop-worse-half"]
    words += ["--stop-at", "0.05", "--grid", f"{RATE}=1e-6,3e-3,1e-5,1e-3"]
    with started(*words) as killed:
        until_shown(killed, "is PAUSED")
    with started(*words) as sweep:
        until_shown(sweep, "Stopping job", 2)
        until_shown(sweep, "(?s)Stopping job.*is RUNNING")
        jobs = interrupt(sweep)
    states = {job["values"][RATE]: job["state"] for job in jobs}
    assert states == {1e-6: "CANCELLED", 1e-5: "CANCELLED", 1e-3: "PAUSED", 3e-3: "PAUSED"}
    for job in jobs[2:]:
        steps = coordinator("metrics", job["id"], "-o", "json").stdout.splitlines()
        assert job["score"] == json.loads(steps[99])["eval"]["orders"]["loss"]

    with started(*words) as sweep:
        until_shown(sweep, "is RUNNING", 2)
        assert {job["values"][RATE]: job["state"] for job in interrupt(sweep)} == states
    assert len(jobs_in(coordinator("list", "-o", "json"))) == 4


def test_an_interrupt_saves_the_jobs_of_a_private_sweep(tmp_path):
    words = ["sweep", write_spec(tmp_path, ENDLESS), "--grid", f"{RATE}=1e-3,1e-2"]
    words += ["--output-dir", "out", "--no-data-check"]
    with started(*words) as sweep:
        until_shown(sweep, "is RUNNING")
        assert "another sweep is running" in trainctl(*words, check=False).stderr
        first, second = interrupt(sweep)
    assert (first["state"], second["state"], second["step"]) == ("PAUSED", "PAUSED", 0)
    assert list(Path("out/job-1/checkpoints").glob(f"step-*{first['step']}-attempt-1"))


def test_without_held_out_data_the_training_loss_ranks_and_new_data_is_a_new_sweep(
    coordinator, tmp_path
):
    # The coordinator cannot read this file, so it is uploaded.
    data = Path(shutil.copy(DATA / "orders.jsonl", tmp_path))
    spec = write_spec(tmp_path, 20, data={"train": [{"path": str(data)}]}, replay=None, tags=["a"])
    words = ["sweep", spec, "--no-data-check", "-o", "json", "--grid", f"{RATE}=1e-5,1e-2"]
    result = coordinator(*words)
    assert "Warning: nothing is held out" in result.stderr
    assert result.stderr.count("Uploading") == 1
    best = jobs_in(result)[0]
    steps = coordinator("metrics", f"job:{best['id']}", "-o", "json").stdout.splitlines()
    assert (best["values"], best["metric"]) == ({RATE: 1e-2}, "training loss")
    assert best["score"] == pytest.approx(sum(json.loads(line)["loss"] for line in steps[18:]) / 2)

    tag = json.loads(result.stdout)["tag"]
    assert f"a,{tag}" in coordinator("list").stdout
    assert f"a, {tag}" in coordinator("get", best["id"]).stdout
    data.write_text(data.read_text().replace("Lima", "Rome"))
    assert json.loads(coordinator(*words).stdout)["tag"] != tag
    tagged = jobs_in(coordinator("compare", "--tag", tag, "-o", "json"))
    assert [job["score"] for job in tagged] == [job["score"] for job in jobs_in(result)][::-1]


def test_other_spellings_of_a_folder_or_a_job_double_nothing(coordinator, tmp_path):
    words = ["sweep", write_spec(tmp_path, 1), "--no-data-check", "--grid", f"{RATE}=1e-3"]
    folder = "state/jobs/admin/out"
    first, *others = (
        json.loads(coordinator(*words, "-o", "json", "--output-dir", spelling).stdout)
        for spelling in [folder, f"./{folder}/", f"server:{tmp_path / folder}"]
    )
    assert others == [first, first]
    compared = coordinator("compare", first["jobs"][0]["id"], "--tag", first["tag"], "-o", "json")
    assert len(jobs_in(compared)) == 1


def test_jobs_that_start_together_tokenise_once(coordinator, tmp_path):
    spec = write_spec(tmp_path, 2, replay=None)
    trainctl("validate", spec)
    shards = tmp_path / "cache/traind/shards"
    (lock,) = shards.glob("*.lock")
    for shard in shards.glob("*.shard"):
        shard.unlink()
    libc, moved_here = ctypes.CDLL(None), 0x80 | 0x40
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(shards), moved_here) > 0

        def ranks_at_the_lock():
            jobs = jobs_in(coordinator("list", "-o", "json"))
            folders = [Path(f"/proc/{rank['pid']}/fd") for job in jobs for rank in job["ranks"]]
            with contextlib.suppress(OSError):
                return sum(lock == fd.readlink() for one in folders for fd in one.iterdir())

        words = ["--config", coordinator.config, "sweep", spec, "--no-data-check"]
        with lock.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            with started(*words, "--grid", f"{RATE}=1e-3,1e-2") as sweep:
                eventually(lambda: ranks_at_the_lock() == 2)
                fcntl.flock(held, fcntl.LOCK_UN)
                assert sweep.wait(timeout=90) == 0
        # Each build ends as a draft, even one that then finds the shard already there.
        assert events.read().count(b".draft\0") == 1
