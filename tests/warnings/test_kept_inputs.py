"""Replay from a job whose files have grown or moved, and downloads that need nothing else."""

import json
import re
import shutil

import pytest
import yaml
from desk import Desk, tickets
from harness import Coordinator, model_digest

TEMPLATE = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<a>{% endif %}"


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def edit_records(output, edit):
    path = output / "manifest.json"
    manifest = json.loads(path.read_text()) | {"crc32c": "0" * 8}
    for seen in manifest["seen"]:
        edit(seen)
    text = json.dumps(manifest)
    path.write_text(text.replace("0" * 8, f"{crc32c(text.encode()):08x}", 1))


def forget(output, what):
    """Makes the folder like that of a job on large files, or of an earlier release."""
    if what != "nothing":
        shutil.rmtree(output / "kept_inputs")
    if what == "record":
        edit_records(output, lambda seen: [seen.pop(key) for key in ("files", "documents", "copy")])


@pytest.mark.parametrize("lost", ["nothing", "copy", "record"])
def test_files_that_have_grown_or_moved_replay_as_they_were(desk, lost):
    data = desk.write("data/train.csv", tickets(0, 60))
    check = desk.write("data/check.jsonl", tickets(500, 8))
    desk.write("new.jsonl", tickets(900, 10))
    source = {"path": "data/train.csv", "eval_fraction": 0.2}
    desk.train("first", source, "data/check.jsonl", trainer={"epochs": 0.5})
    before = desk.replayed("first")
    assert len(before) == 24
    forget(desk.folder / "first", lost)
    replay = {"replay": {"from": "first", "epochs": 1}}

    desk.write("data/train.csv", tickets(60, 20), mode="a")
    check.rename(check.with_name("validation.jsonl"))
    assert desk.replayed("first") == before
    valid = desk("validate", desk.spec("data/train.csv", **replay))
    assert re.search(r"20 of its 80 records are new, from \S+train.csv:62 on", valid.stderr)
    assert re.search(r"Hold out train@\w+: 12 samples\nHold out check: 8 samples", valid.stdout)

    data.rename(desk.folder / "tickets.csv")
    shutil.rmtree(data.parent)
    assert desk.replayed("first", train="tickets.csv") == before
    second = desk.train("second", "new.jsonl", **replay)
    assert ("the held-out set check of job" in second.stderr) == (lost != "nothing")
    assert ("check" in desk.summary("second")["eval"]) == (lost == "nothing")

    desk.write("tickets.csv", tickets(1, 80))
    if lost == "nothing":
        assert desk.replayed("first") == before
    else:
        refused = desk("validate", desk.spec("new.jsonl", **replay), check=False)
        assert refused.returncode == 1
        assert re.search("train.csv: No such file.*put it back.*replay.sources", refused.stderr)


def test_every_way_of_growing_is_proved_without_a_copy(desk):
    desk.write("array.json", tickets(0, 10))
    desk.write("parts/b.jsonl", tickets(20, 10))
    text = desk.folder / "story.txt"
    text.write_text("It was a long day at the desk. " * 9)
    desk.write("new.jsonl", tickets(900, 10))
    sources = [{"path": path} for path in ("array.json", "parts", "story.txt")]
    desk.train("first", "unused", data={"train": sources})
    before = desk.replayed("first")
    forget(desk.folder / "first", "copy")
    desk.write("array.json", tickets(0, 15))
    desk.write("parts/a.jsonl", tickets(40, 5))
    desk.write("parts/b.jsonl", [{"broken": "row"}], mode="a")
    text.write_text(text.read_text() + "Then it ended.")
    assert desk.replayed("first") == before


def test_a_chain_of_three_outlives_the_first_job_and_all_files(desk):
    desk.write("data/a.jsonl", tickets(0, 16))
    desk.write("data/b.jsonl", tickets(100, 8))
    desk.write("new.jsonl", tickets(900, 16))
    (desk.folder / "data/mine.jinja").write_text(TEMPLATE)
    desk.train("first", {"path": "data/a.jsonl", "template": "data/mine.jinja"})
    desk.train("second", {"path": "data/b.jsonl", "template": "plain"}, model={"from": "./first"})
    before = desk.replayed("second")
    assert len(before) == 24
    for gone in ("first", "data"):
        shutil.rmtree(desk.folder / gone)
    (desk.folder / "second").rename(desk.folder / "moved")
    assert desk.replayed("moved") == before

    # A job resumes on its own copies, and makes again those that a crash cut off.
    keys = {"replay": {"from": "moved", "epochs": 1}, "checkpoint": {"every_steps": 3}}
    desk.train("third", "new.jsonl", **keys)
    third = desk.folder / "third"
    whole, kept = model_digest(third), sorted(third.glob("kept_inputs/**/*"))
    index = third / "kept_inputs/index.json"
    own = json.loads(index.read_text())["data.train[0].path"].split("/path/")[0]
    index.write_text("{")
    last = max(third.glob("checkpoints/*"))
    for gone in (desk.folder / "moved/kept_inputs", third / own, third / "model", last):
        shutil.rmtree(gone)
    assert "Resumed after step 3" in desk.train("third", "new.jsonl", **keys).stderr
    assert model_digest(third) == whole
    assert sorted(third.glob("kept_inputs/**/*")) == kept


def test_a_held_out_set_that_is_lost_during_a_pause_is_left_out(desk):
    desk.write("a.jsonl", tickets(0, 16))
    check = desk.write("check.jsonl", tickets(500, 4))
    desk.write("new.jsonl", tickets(900, 16))
    desk.train("first", "a.jsonl", "check.jsonl")
    forget(desk.folder / "first", "copy")
    keys = {"replay": {"from": "first", "epochs": 1}, "checkpoint": {"every_steps": 2}}
    desk.train("second", "new.jsonl", **keys)
    second = desk.folder / "second"
    whole = model_digest(second)
    check.unlink()
    for gone in (second / "model", max(second.glob("checkpoints/*"))):
        shutil.rmtree(gone)
    assert "check of job" in desk.train("second", "new.jsonl", **keys).stderr
    assert model_digest(second) == whole
    assert not desk.summary("second").get("eval")


def test_copies_are_bounded_and_private_and_match_no_glob(desk):
    desk.write("data/a.csv", tickets(0, 8)).chmod(0o600)
    desk.write("large/test.jsonl", tickets(500, 2))
    with (desk.folder / "large/train.jsonl").open("w") as unread:
        unread.truncate(65 << 20)
    desk.train("data/out", "data/**/*.csv", {"path": "large", "split": "test"})
    copies = [path for path in desk.folder.glob("data/out/kept_inputs/*/**/*") if path.is_file()]
    assert [(path.name, path.stat().st_mode & 0o777) for path in copies] == [("a.csv", 0o600)]
    assert ": 8 samples" in desk("validate", desk.spec("data/**/*.csv")).stdout


def test_a_download_is_complete_in_itself(tmp_path):
    desk = Desk(tmp_path / "home")
    desk.write("in/train.csv", tickets(0, 16))
    desk.write("in/more.csv", tickets(100, 16))
    desk.write("in/check.jsonl", tickets(500, 4))
    desk.write("in/prompts.jsonl", [{"prompt": "Hello"}])
    desk.write("new.jsonl", tickets(900, 8))
    (desk.folder / "in/mine.jinja").write_text(TEMPLATE)
    desk.train("in/base", "in/train.csv")
    source = {"path": "in/more.csv", "template": "in/mine.jinja"}
    lora = {"lora": {"r": 2}}
    with Coordinator(tmp_path, flags=()) as service:

        def finish(spec):
            job = service("submit", spec).stdout.strip()
            service.succeeded(job)
            return job

        first = finish(desk.spec("in/train.csv", model={"from": "in/base/model"} | lora))
        generate = {"samples": 4, "max_tokens": 4, "prompts": "in/prompts.jsonl"}
        second = finish(
            desk.spec(
                source,
                "in/check.jsonl",
                model={"from": f"job:{first}"} | lora,
                replay={"from": f"job:{first}", "generate": generate, "epochs": 1},
                eval={"tasks": [{"path": "in/check.jsonl", "max_tokens": 2}]},
            )
        )
        output = tmp_path / "state/jobs/admin" / second
        comments = "\n# A note\n#   of two lines: /kept\n"
        (output / "spec.yaml").write_text((output / "spec.yaml").read_text() + comments)
        (output / "earlier_results/step-1").mkdir(parents=True)
        (output / "earlier_results/step-1/summary.json").write_text("{}")
        assert "lacks" not in service("download", second, desk.folder / "got").stderr
        service("download", second, desk.folder / "all", "--checkpoints")
        assert not (desk.folder / "got/earlier_results").exists()
        assert (desk.folder / "all/earlier_results/step-1/summary.json").exists()
        for job in (second, first):
            service("delete", job)
        shutil.rmtree(desk.folder / "in")
        assert not list(tmp_path.glob("state/uploads/admin/trees/*"))
        moved = (desk.folder / "got").rename(desk.folder / "moved")

        text = (moved / "spec.yaml").read_text()
        assert text.endswith(comments)
        assert str(tmp_path) not in json.dumps(yaml.safe_load(text))
        desk("run", moved / "spec.yaml", "--output-dir", "again")
        weights = "adapter/adapter_model.safetensors"
        assert (desk.folder / "again" / weights).read_bytes() == (moved / weights).read_bytes()
        assert "had finished" in desk("run", "all/spec.yaml", "--output-dir", "all").stderr

        # The coordinator takes the folder too, with its copies.
        finish(moved / "spec.yaml")
        later = {"model": {"from": "./moved"} | lora, "replay": {"from": "moved", "epochs": 1}}
        third = service.get(finish(desk.spec("new.jsonl", **later)))
        assert int(third["summary"]["replay_samples"]) >= 16 + 16 + 4


def test_a_record_opens_no_file_outside_the_allowed_folders(tmp_path):
    desk = Desk(tmp_path / "home")
    desk.write("closed/secret.jsonl", tickets(0, 8))
    desk.write("open/new.jsonl", tickets(900, 8))
    desk.train("open/first", "closed/secret.jsonl")
    first = desk.folder / "open/first"
    spec = desk.spec("open/new.jsonl", replay={"from": f"server:{first}", "epochs": 1})
    with Coordinator(tmp_path, flags=("--data-root", desk.folder / "open")) as service:

        def outcome():
            return service("wait", service("submit", spec).stdout.strip(), check=False)

        assert outcome().returncode == 0
        copy = next(first.glob("kept_inputs/*/path/secret.jsonl"))
        copy.unlink()
        copy.symlink_to(desk.folder / "closed/secret.jsonl")
        assert "secret.jsonl, which lies outside" in outcome().stderr
        shutil.copytree(desk.folder / "closed", desk.folder / "closed/copy/path")
        edit_records(first, lambda seen: seen.update(copy="kept_inputs/../../../closed/copy"))
        assert "secret.jsonl, which lies outside" in outcome().stderr
