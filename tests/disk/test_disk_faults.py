"""What a job and the commands do when a disk fails, or when files are lost."""

import itertools
import json
import os
import shutil
import sqlite3
import subprocess

import pytest
from faulty_disk import ALWAYS, Service, files_in
from harness import BIN, DATA, ENDLESS, eventually, run, write_spec
from stand_in_hub import TOKEN, Hub, Repository, sha256

SAVES = {"every_steps": 2}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A folder with a spec, and with its job's results in `out`."""
    folder = tmp_path_factory.mktemp("unbroken")
    spec = write_spec(folder, 6, checkpoint=SAVES, max_restarts=0)
    cache = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    run(BIN / "trainctl", "run", spec, "--output-dir", folder / "out", env=cache)
    return folder


class Job:
    """A copy of that job on the disk."""

    def __init__(self, disk, unbroken):
        shutil.copytree(unbroken, disk.root, dirs_exist_ok=True)
        self.disk, self.spec, self.out = disk, disk.root / "spec.json", disk.root / "out"
        self.model = files_in(self.out / "model")
        disk.settle()

    def rewind(self):
        """Leaves the folder as it was after step 4."""
        for folder in (self.out / "model", max((self.out / "checkpoints").iterdir())):
            shutil.rmtree(folder)
        for name in ("summary.json", "manifest.json"):
            (self.out / name).unlink()
        self.disk.settle()

    def run(self, *flags, code=0):
        result = self.disk.trainctl("run", self.spec, "--output-dir", self.out, *flags, check=False)
        assert result.returncode == code, result.stderr
        return result.stderr

    def progress(self):
        return files_in(self.out / "checkpoints"), (self.out / "metrics.jsonl").read_bytes()

    def expect_the_same_model(self):
        assert files_in(self.disk.survivors() / "out/model") == self.model


@pytest.fixture
def job(disk, unbroken):
    return Job(disk, unbroken)


@pytest.fixture
def service(disk):
    service = Service(disk, "--data-root", DATA)
    assert service.start()
    return service


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize(
    ("calls", "effect", "pattern"),
    [
        ("link", "off", "child/*.safetensors"),
        ("link", "ENOSPC", "child/*.safetensors"),
        ("rename", "off", "child/kept_models"),
        ("create", "off", "child/*.optimizer"),
    ],
)
def test_kept_models_are_whole_or_absent(job, disk, tmp_path, calls, effect, pattern):
    model = {"config": None, "from": str(job.out), "lora": {"r": 2}}
    spec = write_spec(tmp_path, 2, model=model, max_restarts=0)
    command = ["run", spec, "--output-dir", disk.root / "child"]

    def kept_in(root):
        return [files_in(folder) for folder in root.glob("child/kept_models/*")]

    disk.fail(calls, effect, pattern, "traind-worker")
    process = disk.start("trainctl", *command)
    if effect == "off":
        eventually(disk.is_off)
        disk.lose_power()
    assert process.wait(timeout=90) != 0 and disk.fired()
    assert kept_in(disk.survivors()) == [job.model] * (2 if calls == "create" else 0)
    disk.trainctl(*command)
    assert kept_in(disk.survivors()) == [job.model] * 2


def test_a_read_error_is_not_damage_and_changes_nothing(job, disk):
    job.rewind()
    before = job.progress(), files_in(disk.root / "cache")
    for program, calls, effect, pattern in [
        ("traind-worker", "read", "EIO", "out/checkpoints/*.safetensors"),
        ("traind-worker", "open", "ESTALE", "out/checkpoints/*.optimizer"),
        ("traind-worker", "list", "EIO", "out/checkpoints"),
        ("traind-worker", "open map", "EIO", "cache/*.shard"),
        ("traind", "list", "ESTALE", "out/checkpoints"),
        ("traind", "read", "EIO", "out/checkpoints/*.json"),
    ]:
        disk.fail(calls, effect, pattern, program, times=ALWAYS)
        reason = "Input/output error" if effect == "EIO" else "Stale file handle"
        assert reason in job.run("--start-over", code=1), pattern
        assert (job.progress(), files_in(disk.root / "cache")) == before, pattern
        disk.heal()


@pytest.mark.parametrize(
    ("calls", "effect", "pattern"),
    [
        ("read", "ESTALE", "out/checkpoints/*.safetensors"),
        ("sync", "EIO", "out/.attempt-*/step-*/*.optimizer"),
        ("map", "bus", "out/checkpoints/*.safetensors"),
    ],
)
def test_a_passing_error_costs_one_restart(job, disk, calls, effect, pattern):
    job.rewind()
    disk.fail(calls, effect, pattern, "traind-worker")
    said = job.run("--set", "max_restarts=1")
    assert "restart 1 of 1" in said and "Resumed after step 4" in said
    job.expect_the_same_model()
    if effect == "bus":
        log = (job.out / "logs/attempt-2-rank-0.log").read_text()
        assert ".safetensors cannot be read" in log


def test_a_job_without_a_whole_checkpoint_fails_until_it_may_start_over(job):
    job.rewind()
    first, second = sorted((job.out / "checkpoints").iterdir())
    cut(first / "manifest.json")
    cut(second / "weights-0-of-1.safetensors")
    before = job.progress()
    for _ in range(2):
        said = job.run(code=1)
        assert "had saved step 4" in said and "--start-over" in said
        assert job.progress() == before
    assert "Starting over" in job.run("--start-over")
    job.expect_the_same_model()
    assert len(list(job.out.glob("checkpoints/damaged-*"))) == 2


def test_starting_over_keeps_a_whole_checkpoint(job):
    job.rewind()
    said = job.run("--start-over")
    assert "--start-over is not needed" in said and "Resumed after step 4" in said


def test_a_coordinator_notices_a_lost_folder(service, disk):
    job = service.submit(ENDLESS, ranks=1)
    service.beyond(job, 0)
    service("pause", job)
    shutil.rmtree(service.get(job)["output_dir"])
    refused = service("resume", job, check=False)
    assert refused.returncode == 1 and "--start-over" in refused.stderr
    assert service.get(job)["state"] == "PAUSED"
    service("resume", job, "--start-over")
    assert service.beyond(job, 0)["checkpoint_step"] == 0


def test_lost_files_of_a_result_are_exported_again(job, disk):
    model = job.out / "model"
    cut(model / "model.safetensors")
    (model / "tokenizer.json").unlink()
    cut(model / "config.json")
    mine = {"notes.txt": b"mine", "tokenizer_config.json": b'{"edited": true}'}
    for name, contents in mine.items():
        (model / name).write_bytes(contents)
    disk.settle()
    job.model |= mine
    # The result keeps the type that it was first exported in.
    said = job.run("--set", "output.dtype=fp16")
    assert "model.safetensors is cut short; exporting it again" in said
    assert "is left as it is" not in said
    job.expect_the_same_model()


def test_a_finished_job_that_has_lost_its_last_checkpoint_says_how_to_go_on(job):
    weights = sorted(job.out.glob("checkpoints/*/weights-0-of-1.safetensors"))
    whole = [file.read_bytes() for file in weights]
    for file in weights:
        cut(file)
    before = job.progress()
    assert "model away and give --start-over" in job.run("--start-over", code=1)
    assert job.progress() == before
    weights[1].write_bytes(whole[1])
    said = job.run(code=1)
    assert "move it away to train on from step 4" in said and "had finished" not in said
    (job.out / "model").rename(job.out / "away")
    job.run()
    job.expect_the_same_model()


def test_a_download_names_each_lost_file_that_a_run_can_put_back(service, disk):
    job = service.submit(2)
    output = disk.root / service.succeeded(job)["output_dir"]
    for name in ["model/config.json", "model/tokenizer.json", "summary.json", "metrics.jsonl"]:
        whole = (output / name).read_bytes()
        cut(output / name) if "config" in name else (output / name).unlink()
        refused = service("download", job, disk.root / "copy", check=False)
        assert refused.returncode == 1 and f"{name} is " in refused.stderr
        (output / name).write_bytes(whole)


def test_an_adapter_and_its_merged_shards_are_exported_again(job, disk):
    lora = {"from": str(job.out / "model"), "lora": {"merge": True}}
    spec = json.loads(job.spec.read_text()) | {"model": lora, "output": {"max_shard_size": "20KB"}}
    job.spec.write_text(json.dumps(spec))
    job.out = disk.root / "lora"
    job.run()
    results = [files_in(job.out / name) for name in ("model", "adapter")]
    max(job.out.glob("model/model-*.safetensors")).unlink()
    cut(job.out / "adapter/adapter_model.safetensors")
    # A repair that is itself cut off is taken up again.
    disk.fail("rename", "kill", "lora/model/*index.json")
    job.run("--set", "max_restarts=1")
    assert disk.fired()
    assert [files_in(job.out / name) for name in ("model", "adapter")] == results


def test_a_finished_job_without_checkpoints_serves_and_is_never_retrained(service, disk):
    job = service.submit(2)
    output = disk.root / service.succeeded(job)["output_dir"]
    shutil.rmtree(output / "checkpoints")
    (output / "model/additional_chat_templates").mkdir()
    (output / "model/additional_chat_templates/tool_use.jinja").write_text("{{ tools }}")
    model, spec = files_in(output / "model"), disk.root / "spec.json"
    again = disk.trainctl("run", spec, "--output-dir", output, "--start-over", check=False)
    assert again.returncode == 2 and "finished job's results" in again.stderr
    service("download", job, disk.root / "copy")
    assert files_in(disk.root / "copy/model") == model
    later = [f"model={{from: 'job:{job}'}}", f"replay={{from: 'job:{job}', fraction: 0.2}}"]
    service("run", spec, *(f"--set={assignment}" for assignment in later))

    cut(output / "model/model.safetensors")
    refused = service("download", job, disk.root / "other", check=False)
    assert refused.returncode == 1
    assert "model.safetensors is cut short, and no checkpoint is left" in refused.stderr


def test_a_download_that_is_killed_at_any_rename_can_be_repeated(service, disk):
    job = service.submit(2)
    output = disk.root / service.succeeded(job)["output_dir"]
    for skip in itertools.count():
        copy = disk.root / f"copy-{skip}"
        disk.fail("rename", "kill", f"{copy.name}/[!.]*", skip=skip)
        was_killed = service("download", job, copy, check=False).returncode != 0
        if not was_killed:
            break
        service("download", job, copy)
        assert files_in(disk.survivors() / copy.name / "model") == files_in(output / "model")
    assert skip > 3


def test_a_folder_that_cannot_be_listed_is_neither_sent_in_part_nor_deleted(service, disk):
    job = service.submit(2)
    output = disk.root / service.succeeded(job)["output_dir"]
    (output / "notes.txt").write_text("mine")
    disk.fail("list", "EIO", f"*/{job}/model", "traind")
    assert "Input/output error" in service("download", job, disk.root / "a", check=False).stderr
    disk.fail("list", "EIO", f"*/{job}", "traind")
    assert "Input/output error" in service("delete", job, check=False).stderr
    assert (output / "notes.txt").exists()


def test_a_file_from_the_hub_whose_sync_failed_is_fetched_again(job, disk):
    hub = Hub()
    hub.repositories["org/tiny"] = Repository(private=False, files=job.model)
    hub.objects = {sha256(contents): contents for contents in job.model.values()}
    disk.environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(disk.root / "hf")}
    disk.environment |= {"HF_HUB_OFFLINE": "0", "HF_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
    disk.fail("sync", "EIO", "hf/*.incomplete")
    codes = [disk.start("traind-worker", "fetch", "org/tiny").wait() for _ in range(2)]
    hub.close()
    assert codes == [1, 0]
    blobs = [blob.read_bytes() for blob in disk.survivors().glob("hf/hub/*/blobs/*")]
    assert job.model["model.safetensors"] in blobs
    assert all(blob in job.model.values() for blob in blobs)


def test_a_removed_metrics_file_is_restored(service, disk):
    job = service.submit(ENDLESS)
    metrics = disk.root / service.beyond(job, 0)["output_dir"] / "metrics.jsonl"
    metrics.unlink()
    service("pause", job)
    steps = [json.loads(line)["step"] for line in metrics.read_text().splitlines()]
    assert steps == list(range(1, service.get(job)["step"] + 1))
    assert "was removed or replaced, and is restored" in service("logs", job).stdout


def test_a_damaged_line_of_the_metrics_takes_no_other_with_it(job):
    metrics = job.out / "metrics.jsonl"
    lines = metrics.read_text().splitlines(keepends=True)
    metrics.write_text("".join(["junk\n", lines[1], "\0\0\n", *lines[3:]]))
    assert "has lost 2 of the first 6 steps" in job.run()
    assert metrics.read_text() == "".join([lines[1], *lines[3:]])


def test_side_outputs_and_lost_metrics_only_warn(job, disk):
    job.rewind()
    (job.out / "metrics.jsonl").unlink()
    disk.fail("write", "ENOSPC", "out/tensorboard/*", times=ALWAYS)
    disk.fail("write", "torn", "out/logs/*", skip=1, times=ALWAYS)
    said = job.run()
    assert said.count("Warning: TensorBoard gets no more") == 1
    assert "metrics.jsonl has lost 4 of the first 4 steps" in said
    job.expect_the_same_model()


def test_all_of_a_run_is_on_disk_though_every_close_fails(job, disk):
    job.out = disk.root / "new/folders/out"
    disk.fail("close", "EIO", "new/*/out/[!l]*", times=ALWAYS)
    disk.fail("write", "short", times=ALWAYS)
    job.run()
    assert files_in(disk.survivors() / "new") == files_in(disk.root / "new")
    assert files_in(job.out / "model") == job.model


def test_a_command_fails_unless_its_standard_output_is_on_disk(job, disk):
    def code_of(command, file):
        with open(file, "w") as stdout:
            return disk.start("trainctl", *command, stdout=stdout, stderr=subprocess.DEVNULL).wait()

    printed = disk.root / "printed"
    for command in (["--help"], ["metrics", job.out], ["data", "show", job.spec]):
        assert code_of(command, "/dev/full") == 1, command
        disk.fail("sync", "ENOSPC", "printed")
        assert code_of(command, printed) == 1, command
    printed.unlink()
    printed.touch()
    disk.settle()
    assert code_of(["metrics", job.out], printed) == 0
    assert (disk.survivors() / "printed").read_bytes() == printed.read_bytes() != b""


def test_a_data_folder_that_cannot_be_listed_is_not_taken_for_a_smaller_one(job, disk):
    for name in ("a", "b"):
        (disk.root / "data" / name).mkdir(parents=True)
        shutil.copy(DATA / "orders.jsonl", disk.root / "data" / name)
    disk.fail("list", "EIO", "data/b", times=ALWAYS)
    path = f"data.train.0.path={disk.root}/data"
    result = disk.trainctl("data", "stats", job.spec, "--set", path, check=False)
    assert result.returncode == 1 and "data/b: Input/output error" in result.stderr


def test_a_shard_is_renewed_by_use_and_never_replaced(job, disk):
    shards = sorted((disk.root / "cache").rglob("*.shard"))
    inodes = [shard.stat().st_ino for shard in shards]
    for shard in shards:
        os.utime(shard, (1, 1))
    # An NFS client may miss a shard, before the lock and after it, that another has just built.
    disk.fail("open", "ENOENT", f"*/{shards[0].name}", times=2)
    disk.trainctl("data", "stats", job.spec)
    assert len(disk.fired()) == 2
    assert [shard.stat().st_ino for shard in shards] == inodes
    assert all(shard.stat().st_mtime > 1 for shard in shards)
    assert {file.suffix for file in shards[0].parent.iterdir()} == {".shard", ".lock"}


def test_the_store_has_no_write_ahead_log_on_nfs(service, disk):
    def journal_mode():
        with sqlite3.connect(disk.root / "state/jobs.sqlite") as store:
            mode = store.execute("PRAGMA journal_mode").fetchone()[0]
        store.close()
        return mode

    service("user", "add", "before", "--file", disk.root / "before.yaml")
    service.kill()
    assert journal_mode() == "wal"
    disk.settle()
    disk.fail("mount", "nfs", times=ALWAYS)
    assert service.start()
    job = service.submit(2)
    service.succeeded(job)
    disk.lose_power()
    assert journal_mode() != "wal"
    eventually(service.start)
    assert service.get(job)["state"] == "SUCCEEDED"
    assert service("user", "list").stdout.split() == ["admin", "before"]


def test_a_commit_after_one_whose_sync_failed_survives(service, disk):
    disk.fail("sync", "EIO", "state/*-wal")
    assert service("user", "add", "a", "--file", disk.root / "a", check=False).returncode == 1
    service.kill()
    assert service.start()
    service("user", "add", "b", "--file", disk.root / "b")
    disk.lose_power()
    eventually(service.start)
    assert "b" in service("user", "list").stdout.split()


def test_a_token_that_cannot_be_read_is_not_replaced(service, disk):
    token = service.endpoint["token"]
    service.kill()
    disk.fail("stat open", "EIO", "state/token", times=ALWAYS)
    assert not service.start()
    disk.heal()
    assert service.start() and service.endpoint["token"] == token


def test_an_error_at_a_launch_costs_one_restart(service, disk):
    disk.fail("mkdir", "EIO", "*/logs")
    done = service.succeeded(service.submit(2))
    assert done["restarts"] == 1 and "Input/output error" in done["last_failure"]
