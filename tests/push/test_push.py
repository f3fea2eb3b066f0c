"""`trainctl push` against a stand-in hub, which the real huggingface_hub client also accepts."""

import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from harness import BIN, ROOT, Coordinator, run, write_spec
from stand_in_hub import PART_BYTES, TOKEN, Hub, Repository

REPO = "team/model"
LONG = bool(os.environ.get("TRAIND_TEST_LONG"))


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    running = Hub()
    for name in [*os.environ]:
        if name.startswith(("HF_", "HUGGING", "TRAIND_CONFIG")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", running.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    yield running
    running.close()
    assert running.faults == [], "these faults never happened"
    assert not any(r.to_storage and "authorization" in r.headers for r in running.requests)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def read(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def model(tmp_path):
    """It has small files, one for a single PUT, and one of twelve parts."""
    noise = random.Random(1).randbytes
    files = {
        "config.json": b"{}",
        "merges.txt": b"",
        "additional_chat_templates/tool use é.jinja": b"{{ messages }}",
        "tokenizer.model": noise(PART_BYTES),
        "model.safetensors": noise(11 * PART_BYTES + 1),
    }
    return write(tmp_path / "mine", files)


def train(folder, **more):
    spec = write_spec(folder, steps=2, ranks=2, **more)
    # The job could get the token only from the environment that a push needs too.
    environment = os.environ | {"HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1"}
    environment |= {"XDG_CACHE_HOME": str(folder / "cache")}
    environment.pop("TRAIND_CONFIG", None)
    run(BIN / "trainctl", "run", spec, "--output-dir", folder / "out", env=environment)
    return folder / "out"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return train(tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def lora_job(tmp_path_factory, job):
    model = {"config": None, "from": str(job / "model"), "lora": {"r": 2}}
    return train(tmp_path_factory.mktemp("lora"), model=model)


def push(source, *flags, to=f"hf://{REPO}", code=0):
    result = run(BIN / "trainctl", "push", source, to, "-o", "json", *flags, check=False)
    assert result.returncode == code, result.stderr
    for secret in (TOKEN, "sealed"):
        assert secret not in result.stdout + result.stderr
    return result


def pushed(hub):
    return {n: data for n, data in hub.repositories[REPO].files.items() if n != ".gitattributes"}


def peer(code):
    packages = run(ROOT / "tools/env/pip_folder.sh", "huggingface_hub==2.8.0").stdout.strip()
    switches = ("DISABLE_XET", "DISABLE_TELEMETRY", "DISABLE_UPDATE_CHECK")
    environment = os.environ | {"PYTHONPATH": packages} | {f"HF_HUB_{s}": "1" for s in switches}
    return run(sys.executable, "-c", f"from huggingface_hub import *\n{code}", env=environment)


def test_huggingface_hub_and_push_send_the_same_and_read_each_others_files(hub, model, tmp_path):
    def uploads():
        """Takes the requests that carry the files, without what differs by chance."""
        parts = Counter(request.body for request in hub.served("PUT"))
        joins = [request.json for request in hub.served("complete_multipart")]
        [commit] = hub.served("/commit/")
        lines = sorted(
            map(json.loads, commit.body.splitlines()[1:]), key=lambda line: line["value"]["path"]
        )
        creation = hub.served("create")[0].json | {"name": ""}
        verified = sorted(request.json["oid"] for request in hub.served("verify"))
        hub.requests.clear()
        return parts, joins, lines, creation, verified

    peer(
        "create_repo('team/peer', private=True)\n"
        f"upload_folder(repo_id='team/peer', folder_path='{model}')"
    )
    theirs = uploads()
    assert sum(theirs[0].values()) == 13
    # push finds nothing to change in the peer's upload.
    assert "already has these files" in push(model, to="hf://team/peer").stderr
    hub.objects.clear()
    hub.requests.clear()

    result = json.loads(push(model).stdout)
    assert result == {"url": f"{hub.url}/{REPO}", "commit": hub.repositories[REPO].head}
    assert uploads() == theirs
    said = peer(
        f"snapshot_download('{REPO}', cache_dir='{tmp_path}/cache')\n"
        f"print(model_info('{REPO}').private)\n"
        f"print(upload_folder(repo_id='{REPO}', folder_path='{model}').oid)"
    )
    assert said.stdout.split() == ["True", result["commit"]]
    snapshot = tmp_path / "cache/models--team--model/snapshots" / result["commit"]
    assert read(snapshot) == read(model) | {".gitattributes": b""}


@pytest.mark.parametrize(
    "fault",
    ["cut", "lose", (503, b"", {}), (429, b"", {"Retry-After": 0})],
    ids=["cut", "lose", "503", "429"],
)
def test_every_request_may_fail_and_no_finished_part_is_sent_again(hub, model, fault):
    for pattern in (
        "create",
        "GET /api",
        "preupload",
        "batch",
        "PUT .*/whole",
        "PUT .*/5$",
        "PUT .*/12$",
        "complete_multipart",
        "verify",
        "/commit/",
    ):
        hub.fail(pattern, fault)
    result = json.loads(push(model).stdout)
    assert pushed(hub) == read(model)
    assert [commit for commit, _ in hub.repositories[REPO].commits[1:]] == [result["commit"]]
    puts = Counter(request.path for request in hub.requests if request.method == "PUT")
    assert len(puts) == 13
    assert {path.split("/")[-1] for path, count in puts.items() if count > 1} == {
        "whole",
        "5",
        "12",
    }


def test_a_commit_that_lands_after_its_connection_broke_is_not_doubled(hub, model):
    def land_the_first():
        first = next(request for request in hub.requests if "/commit/" in request.path)
        assert hub.serve(first)[0] == 200

    hub.fail("/commit/", (504, b"", {}), land_the_first)
    result = json.loads(push(model).stdout)
    assert [commit for commit, _ in hub.repositories[REPO].commits[1:]] == [result["commit"]]


def test_a_commit_is_not_doubled_on_a_hub_that_describes_no_repository(hub, model):
    hub.fail("GET /api", *[(404, b"", {})] * 3)
    hub.fail("/commit/", "lose")
    result = json.loads(push(model).stdout)
    assert [commit for commit, _ in hub.repositories[REPO].commits[1:]] == [result["commit"]]


def test_expired_addresses_are_asked_for_again(hub, model):
    hub.fail("PUT .*/7$", (403, b"<Error>Request has expired</Error>", {}))
    assert "asking for new addresses" in push(model).stderr
    assert pushed(hub) == read(model)


def test_a_rerun_sends_only_what_the_hub_lacks(hub, model):
    hub.fail("PUT .*/whole", (400, b"", {}))
    assert "cannot upload tokenizer.model: HTTP 400" in push(model, code=1).stderr
    assert pushed(hub) == {}
    hub.requests.clear()
    first = json.loads(push(model).stdout)
    assert len(hub.served("PUT")) == 1 and pushed(hub) == read(model)

    hub.requests.clear()
    assert json.loads(push(model).stdout) == first
    write(model, {"config.json": b'{"a": 1}'})
    assert json.loads(push(model, "-m", 'A "new" config').stdout) != first
    [commit] = hub.served("PUT|/commit/")
    assert len(commit.body.splitlines()) == 2 and pushed(hub) == read(model)
    assert hub.repositories[REPO].commits[-1][1] == 'A "new" config'


def test_a_repository_is_private_unless_asked_and_keeps_its_visibility(hub, model):
    push(model)
    assert "Warning: team/model is private" in push(model, "--public").stderr
    assert hub.repositories[REPO].private
    push(model, "--public", to="hf://team/open")
    assert "Warning: team/open is public" in push(model, to="hf://team/open").stderr
    assert not hub.repositories["team/open"].private


def test_nothing_goes_to_a_hub_that_makes_a_private_repository_public(hub, model):
    hub.repositories[REPO] = Repository(private=False)
    hub.fail("create", (200, {}, {}))
    assert "nothing is uploaded" in push(model, code=1).stderr
    assert hub.served("preupload|PUT") == []


def test_a_token_need_not_be_allowed_to_create_an_existing_repository(hub, model):
    hub.fail("create", *[(403, {"error": "You may not create"}, {})] * 2)
    assert "HTTP 403; see that HF_TOKEN may write" in push(model, code=1).stderr
    hub.repositories[REPO] = Repository(private=True)
    push(model)
    assert pushed(hub) == read(model)


def test_the_token_is_found_as_huggingface_hub_finds_it(hub, model, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    refusal = push(model, code=1).stderr
    assert "HTTP 401" in refusal and "Bearer ***" in refusal and "hf_wrong" not in refusal
    monkeypatch.delenv("HF_TOKEN")
    assert "set HF_TOKEN" in push(model, code=1).stderr
    write(tmp_path / "home", {"token": TOKEN.encode() + b"\n"})
    push(model)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE is set" in push(model, code=1).stderr


def test_only_a_models_files_are_uploaded(hub, model):
    wanted = read(model) | {"README.md": b"mine", "LICENSE.txt": b"free"}
    others = ["train.jsonl", "data.json", "optimizer.pt", "training_args.bin", "logs/a.log"]
    hidden = [".env", ".git/config", ".old.gguf", "additional_chat_templates/.a.jinja"]
    write(model, wanted | dict.fromkeys(others + hidden, b"secret"))
    assert "data.json, logs, optimizer.pt, train.jsonl, training_args.bin" in push(model).stderr
    assert pushed(hub) == wanted


def test_a_gguf_file_joins_the_weights_and_new_weights_replace_the_old(hub, model, tmp_path):
    push(model)
    gguf = {"small-Q4_0.gguf": b"GGUF" + bytes(2 * PART_BYTES)}
    push(write(tmp_path, gguf) / "small-Q4_0.gguf")
    assert pushed(hub) == read(model) | gguf
    shard = "model-00001-of-00001.safetensors"
    (model / "model.safetensors").rename(model / shard)
    write(model, {"model.safetensors.index.json": b'{"weight_map": {"a": "%s"}}' % shard.encode()})
    assert "removing the earlier model's model.safetensors" in push(model).stderr
    assert pushed(hub) == read(model) | gguf


def test_a_job_gets_a_card_that_replaces_only_an_unedited_one(hub, job, lora_job):
    push(job)
    files = pushed(hub)
    card = files.pop("README.md").decode()
    assert files == read(job / "model")
    assert card.startswith("---\n") and "orders" in card and str(ROOT) not in card
    push(lora_job / "adapter")
    assert b"LoRA adapter" in pushed(hub)["README.md"]
    edited = card.replace("## Data", "## The data").encode()
    hub.repositories[REPO].files["README.md"] = edited
    assert "Keeping the repository's README.md" in push(job / "model").stderr
    assert pushed(hub)["README.md"] == edited
    assert not any(TOKEN.encode() in data for data in read(job).values())


def test_exports_are_pushed_whole_with_their_cards(hub, job, tmp_path):
    run(BIN / "trainctl", "export", job, "--out", tmp_path / "hf", "--format", "hf")
    assert "leaving out" not in push(tmp_path / "hf").stderr
    assert pushed(hub) == read(tmp_path / "hf")
    del hub.repositories[REPO]
    write(tmp_path, {"a.gguf": b"GGUF", "a.gguf.md": b"its card"})
    push(tmp_path / "a.gguf")
    assert pushed(hub) == {"a.gguf": b"GGUF", "README.md": b"its card"}


def test_a_coordinators_job_is_pushed_by_its_id(hub, tmp_path):
    with Coordinator(tmp_path) as coordinator:
        job = coordinator.succeeded(coordinator.submit(1))
        push(f"job:{job['id']}", "--config", coordinator.config)
    assert pushed(hub).items() > read(Path(job["output_dir"]) / "model").items()
    assert not any(TOKEN.encode() in data for data in read(tmp_path / "state").values())


def test_a_checkpoint_loads_from_the_hub_and_leaves_its_optimizer_behind(hub, job, tmp_path):
    copy = shutil.copytree(job, tmp_path / "job")
    shutil.rmtree(copy / "model")
    (copy / "manifest.json").unlink()
    [checkpoint] = (copy / "checkpoints").iterdir()
    names = set(read(checkpoint))
    kept = {name for name in names if not name.endswith((".optimizer", "manifest.json"))}
    assert len(names - kept) == 3
    # A running job may prune the checkpoint at any time.
    hub.fail("preupload", lambda: shutil.rmtree(copy))
    assert "the checkpoint of step 2" in push(copy).stderr
    assert set(pushed(hub)) == kept | {"README.md"}
    here, there = (
        run(
            BIN / "trainctl",
            "generate",
            name,
            "Hello",
            "--max-tokens",
            8,
            "-o",
            "json",
        )
        for name in (job, REPO)
    )
    assert json.loads(here.stdout)["text"] == json.loads(there.stdout)["text"]


def test_a_damaged_checkpoint_is_not_committed(hub, job, tmp_path):
    checkpoint = shutil.copytree(next((job / "checkpoints").iterdir()), tmp_path / "copy")
    weights = checkpoint / "weights-1-of-2.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"four")
    assert f"{weights} is damaged" in push(checkpoint, code=1).stderr
    weights.unlink()
    assert f"{weights} is missing" in push(checkpoint, code=1).stderr
    assert pushed(hub) == {}


def test_an_adapter_can_name_its_base_on_the_hub(hub, lora_job):
    assert "give its hub id with --base" in push(lora_job / "adapter").stderr
    assert pushed(hub).keys() == read(lora_job / "adapter").keys() | {"README.md"}
    assert json.loads(pushed(hub)["adapter_config.json"])["base_model_name_or_path"][:2] == "./"
    del hub.repositories[REPO]
    push(next((lora_job / "checkpoints").iterdir()), "--base", "team/base")
    files = pushed(hub)
    assert files.keys() == read(lora_job / "adapter").keys() | {"README.md"}
    assert json.loads(files["adapter_config.json"])["base_model_name_or_path"] == "team/base"
    assert b"base_model: team/base" in files["README.md"].replace(b'"', b"")


def test_bad_input_is_refused_before_any_request(hub, model, tmp_path):
    more = ["hf://model", "hf://team/a b", "hf://team/a.git", "team/model"] if LONG else []
    for target in ["hf://datasets/team/a", "hf://../a", *more]:
        assert "expected hf://USER/REPO" in push(model, to=target, code=2).stderr
    assert "--message" in push(model, "-m", " ", code=2).stderr
    assert "is no adapter" in push(model, "--base", "team/base", code=2).stderr
    assert "is no GGUF file" in push(model / "model.safetensors", code=2).stderr
    assert "no such folder or file" in push("team/absent", code=1).stderr
    assert "holds no weights" in push(write(tmp_path / "a", {"config.json": b"{}"}), code=1).stderr
    write(model, {"model.safetensors.index.json": b'{"weight_map": {"a": "gone.safetensors"}}'})
    assert "gone.safetensors" in push(model, code=1).stderr
    write(model, {"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"})
    assert "Git LFS pointer" in push(model, code=1).stderr
    assert hub.requests == []


def test_a_large_file_is_streamed(hub, model):
    def peak_bytes():
        process = subprocess.Popen([BIN / "trainctl", "push", model, f"hf://{REPO}"])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss << 10

    small = peak_bytes()
    size = (1024 if LONG else 64) << 20
    hub.part_bytes = size // 4
    os.truncate(model / "model.safetensors", size)
    assert peak_bytes() - small < size // 4
    assert len(pushed(hub)["model.safetensors"]) == size
