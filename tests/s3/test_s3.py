"""s3:// inputs and `output.upload`, against SeaweedFS. One file, so that it starts only once."""

import base64
import hashlib
import itertools
import json
import os
import random
import re
import secrets
import shutil
import struct
import subprocess
import threading
import zlib
from pathlib import Path

import pytest
from harness import BIN, DATA, ENDLESS, Coordinator, eventually, model_digest, run
from object_store import PLAIN, READER, VERSIONED, WRITER, Proxy, Store
from stand_in_hub import TOKEN, Hub

LONG = bool(os.environ.get("TRAIND_TEST_LONG"))
SHAPE = {"model_type": "llama", "hidden_size": 32, "num_hidden_layers": 1}
TINY = {"config": SHAPE | {"intermediate_size": 64, "num_attention_heads": 2}}
PROSE = {"path": str(DATA / "prose.txt")}
CHECKPOINTS = {"upload_checkpoints": True}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    running = Store(folder)
    yield running
    running.close()
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def proxy(store, tmp_path, monkeypatch):
    running = Proxy(store)
    for name in [*os.environ]:
        if name.startswith(("AWS_", "HF_", "TRAIND_CONFIG")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = WRITER | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": running.url,
        "AWS_CONFIG_FILE": tmp_path / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "aws-credentials",
        "HF_ENDPOINT": running.url,
        "HF_HOME": tmp_path / "hub",
        "XDG_CACHE_HOME": tmp_path / "cache",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    yield running
    running.close()
    assert running.orders == [], "these faults never happened"


def new_prefix(bucket=PLAIN):
    return f"s3://{bucket}/{secrets.token_hex(4)}"


def spec_file(model=TINY, train=(PROSE,), steps=4, **more):
    spec = {
        "model": model,
        "data": {"max_seq_len": 64, "train": list(train)},
        "trainer": {"learning_rate": 3e-3, "batch_size": 2, "train_steps": steps},
        "resources": {"ranks": 1},
        "max_restarts": 0,
    }
    for key, value in more.items():
        spec[key] = spec.get(key, {}) | value
    path = Path(f"spec-{secrets.token_hex(4)}.json").absolute()
    path.write_text(json.dumps(spec | {"name": "tiny"}))
    return path


def trainctl(*arguments, code=0):
    result = run(BIN / "trainctl", *arguments, check=False)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def train(folder, *arguments, code=0, **keys):
    """What the command tells its user."""
    result = trainctl("run", spec_file(*arguments, **keys), "--output-dir", folder, code=code)
    return result.stderr + result.stdout


def forget(*folders):
    """As on a machine that has none of the job's files."""
    for folder in ("cache", *folders):
        shutil.rmtree(folder, ignore_errors=True)


def read_json(path):
    return json.loads(Path(path).read_text())


def losses(output):
    lines = map(json.loads, Path(output, "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line["loss"]) for line in lines]


def steps_of(names):
    return sorted(int(name.split("-")[1]) for name in names)


def texts(word, count=6):
    return "".join(json.dumps({"text": f"{word} number {i}. " * 5}) + "\n" for i in range(count))


def rewind(store, url, step):
    """Leaves what the bucket had when the job was killed after that step's checkpoint."""
    for name in store.names(url):
        later = name.startswith("checkpoints/") and steps_of([name.split("/")[1]])[0] > step
        if name.startswith(("model/", "adapter/", "summary", "manifest")) or (
            later and name.endswith("manifest.json")
        ):
            store.delete(f"{url}/{name}")


class Service(Coordinator):
    """One with these data roots."""

    def __init__(self, *roots):
        flags = [word for root in (DATA, *roots) for word in ("--data-root", root)]
        super().__init__(Path.cwd(), flags=flags)

    def start(self, spec):
        return self("submit", spec).stdout.strip()

    def pause(self, job):
        self("pause", job)
        return self.until(job, lambda now: now["state"] == "PAUSED")

    def failure(self, job):
        return self.until(job, lambda now: now["state"] == "FAILED")["message"]


def write_pair(prefix, documents):
    """In Megatron's format, with 16-bit ids."""
    sizes = [len(document) for document in documents]
    starts = [2 * sum(sizes[:i]) for i in range(len(sizes))]
    count = len(sizes)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1)
    table = struct.pack(f"<{count}i{count}q{count + 1}q", *sizes, *starts, *range(count + 1))
    Path(f"{prefix}.idx").write_bytes(header + table)
    Path(f"{prefix}.bin").write_bytes(struct.pack(f"<{sum(sizes)}H", *sum(documents, [])))


def test_every_input_reads_as_its_local_copy_does(store):
    url = new_prefix()
    train("in/base")
    files = {
        "folder/a/1.jsonl": texts("first"),
        "folder/a.b é+%#.jsonl": texts("second"),
        "folder/_SUCCESS": "",
        "folder/.hidden/x.jsonl": "no data",
        "folder2/other.jsonl": "no data",
        "parts/x/p-1.jsonl": texts("third"),
        "parts/y/p-2.jsonl": texts("fourth"),
        "parts/y/q.jsonl": "no data",
        "chats.jsonl": '{"prompt": "Hi", "response": "Ho"}\n' * 3,
        "prompts.jsonl": '{"prompt": "Hi"}\n',
        "chat.jinja": "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}"
        "{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}",
        "words.json": Path("in/base/model/tokenizer.json").read_text(),
    }
    for name, text in files.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(text)
    # A list has 1000 keys on a page.
    for number in range(1100 if LONG else 0):
        Path(f"in/folder/{number}.jsonl").write_text(texts(number, 1))
    write_pair("in/tokens", [list(range(10, 200)), list(range(50, 120))])
    shutil.rmtree("in/base/checkpoints")
    store.put_folder(url, Path("in"))
    answers = []
    for output, root in [("local", Path("in").absolute()), ("remote", url)]:
        paths = ["folder", "parts/*/p-*.jsonl", "tokens", "tok*", "tokens.bin"]
        sources = [{"path": f"{root}/{path}"} for path in paths]
        sources.append({"path": f"{root}/chats.jsonl", "template": f"{root}/chat.jinja"})
        model = {"from": f"{root}/base", "tokenizer": f"{root}/base/model/tokenizer.json"}
        teacher = {"type": "distill", "teacher": f"{root}/base/model"}
        train(
            output,
            model | {"lora": {}},
            sources,
            steps=12,
            trainer={"objective": teacher},
            eval={"tasks": [{"path": f"{root}/chats.jsonl", "metric": "exact_match"}]},
        )
        adapter = f"{root}/tuned"
        if root == url:
            store.put_folder(adapter, Path(output, "adapter"))
        else:
            shutil.copytree(Path(output, "adapter"), adapter)
        asking = ["--prompts", f"{root}/prompts.jsonl", "--template", f"{root}/chat.jinja"]
        generated = trainctl("generate", adapter, *asking, "--max-tokens", 8, "--temperature", 0)
        shown = trainctl("data", "show", spec_file(TINY | {"tokenizer": f"{root}/base/model"}))
        weights = Path(output, "adapter/adapter_model.safetensors").read_bytes()
        answers.append((weights, generated.stdout, shown.stdout))
    assert answers[0] == answers[1]
    assert read_json("remote/adapter/adapter_config.json")["base_model_name_or_path"].startswith(
        url
    )


def test_a_pinned_object_that_changes_is_an_error_and_a_replay_finds_the_old_ones(store, proxy):
    url = new_prefix()
    store.put(f"{url}/data/a.jsonl", texts("first"))
    source = [{"path": f"{url}/data/"}]
    train("first", TINY, source, output={"upload": f"{url}/first"})
    [pin] = read_json("first/manifest.json")["pinned_objects"]
    assert pin["url"] == f"{url}/data/a.jsonl" and pin["etag"] and not pin["version_id"]
    assert all(pin["etag"] in r.headers["if-match"] for r in proxy.seen("^GET .*/a.jsonl"))

    # The second job reads the grown prefix, and replays the same prefix as it was.
    store.put(f"{url}/data/b.jsonl", texts("second"))
    forget()
    replay = {"from": f"{url}/first", "fraction": 0.5}
    train("second", {"from": f"{url}/first"}, source, replay=replay)
    manifest = read_json("second/manifest.json")
    assert manifest["parent_job_id"] == read_json("first/manifest.json")["job_id"]
    assert f"{url}/data/b.jsonl" in [pin["url"] for pin in manifest["pinned_objects"]]
    store.put(f"{url}/data/c.jsonl", texts("third"))
    forget()
    third = spec_file({"from": "./second"}, replay={"from": "./second", "fraction": 0.5})
    trainctl("validate", third)
    assert not proxy.seen("c.jsonl")

    store.put(f"{url}/data/a.jsonl", texts("other"))
    forget()
    message = f"{url}/data/a.jsonl is gone or has changed"
    assert message in trainctl("validate", third, code=1).stderr
    store.delete(f"{url}/data/a.jsonl")
    assert message in train("first", TINY, source, code=1)


def test_the_cache_has_an_entry_for_each_object_and_takes_no_damaged_bytes(store, proxy):
    url = new_prefix()
    store.put(f"{url}/a.jsonl", texts("first"))
    spec = spec_file(TINY, [{"path": f"{url}/a.jsonl"}])
    proxy.fail("^GET", "flip")
    commands = [[BIN / "trainctl", "validate", spec]] * 3
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(proxy.seen("^GET")) == 2
    [entry] = Path("cache/traind/s3").iterdir()
    [file] = entry.rglob("*.jsonl")
    assert file.read_text() == texts("first")

    # This is what a kill in the middle of a download leaves.
    proxy.mend()
    file.rename(entry / ".partial")
    trainctl("validate", spec)
    assert file.read_text() == texts("first") and not (entry / ".partial").exists()
    os.utime(entry, (1, 1))
    trainctl("validate", spec)
    assert entry.stat().st_mtime > 1 and len(proxy.seen("^GET")) == 3

    store.put(f"{url}/a.jsonl", texts("other"), **{"x-amz-meta-crc32c": "AAAAAA=="})
    assert "a.jsonl fails its checksum" in trainctl("validate", spec, code=1).stderr


def crc64_nvme(data):
    value = ones = 2**64 - 1
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0x9A6C9329AC4BC9B5 if value & 1 else 0)
    return (value ^ ones).to_bytes(8)


def test_the_checksums_of_other_tools_are_checked_and_odd_keys_are_left_out(store, proxy):
    assert crc64_nvme(b"123456789").hex() == "ae8b14860a799888"
    url = new_prefix()
    data = texts("long", 200).encode()
    digests = {
        "crc64nvme": crc64_nvme(data),
        "crc32": zlib.crc32(data).to_bytes(4),
        "sha256": hashlib.sha256(data).digest(),
    }
    for name in [*digests, "odd"]:
        store.put(f"{url}/{name}.jsonl", data)

    def choose(line):
        name = Path(line).stem
        if line.startswith("HEAD") and name in digests:
            # Such an ETag is no MD5, so only the checksum can find the flipped bit.
            stored = {f"x-amz-checksum-{name}": base64.b64encode(digests[name]).decode()}
            stored["x-amz-server-side-encryption"] = "aws:kms"
            return lambda headers, body: (headers | stored, body)
        if "list-type" in line:
            return lambda headers, body: (headers, body.replace(b"odd", b"../../../../odd"))
        return None if proxy.seen(re.escape(line)) or line.startswith("HEAD") else "flip"

    proxy.choose = choose
    said = trainctl("validate", spec_file(TINY, [{"path": f"{url}/"}])).stderr
    assert "whose names cannot be stored" in said and not proxy.seen("odd")
    assert [path.read_bytes() for path in Path().rglob("*.jsonl")] == [data] * 3
    assert len(proxy.seen(r"^GET .*\.jsonl")) == 6


def test_the_settings_of_the_sdk_apply_and_its_errors_are_clear(store, proxy, monkeypatch):
    url = new_prefix()
    store.put(f"{url}/a.jsonl", texts("first"))
    trainctl("validate", spec_file())
    assert proxy.requests == []

    def validate(path, code=1):
        return trainctl("validate", spec_file(TINY, [{"path": path}]), code=code).stderr

    assert f"data.train[0]: {url}/a: found no such object" in validate(f"{url}/a")
    assert "NoSuchBucket" in validate("s3://missing/data/")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    proxy.fail("^HEAD", 503, 503)
    assert f"cannot read {url}/a.jsonl: HTTP 503" in validate(f"{url}/a.jsonl")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    said = validate(f"{url}/a.jsonl")
    assert "check the AWS credentials" in said and "not-the-secret" not in said

    for name in READER:
        monkeypatch.delenv(name)
    Path("aws-config").write_text("[profile team]\nregion = eu-west-1\n")
    lines = [f"{name.lower()} = {value}\n" for name, value in READER.items()]
    Path("aws-credentials").write_text("".join(["[team]\n", *lines]))
    monkeypatch.setenv("AWS_PROFILE", "team")
    proxy.requests.clear()
    proxy.fail("^HEAD", (301, {"x-amz-bucket-region": "eu-north-1"}))
    validate(f"{url}/a.jsonl", code=0)
    first, *_, last = (request.headers["authorization"] for request in proxy.requests)
    assert "=reader/" in first and "/eu-west-1/" in first and "/eu-north-1/" in last


@pytest.mark.parametrize(
    "url",
    [
        "s3://me:hunter2@bucket/key",
        "s3://me:hunter2/more@bucket/key",
        "s3://hunter2@bucket/key",
        "s3://bucket/key?X-Amz-Signature=hunter2",
        "s3://bucket/prefix/../hunter2",
        "s3://bucket//hunter2",
        "s3:///hunter2",
    ],
)
def test_a_url_with_a_secret_or_a_way_out_is_refused_without_an_echo(url, proxy):
    for key, spec in {
        "model.from": spec_file({"from": url}),
        "data.train[0].template": spec_file(TINY, [PROSE | {"template": url}]),
        "output.upload": spec_file(output={"upload": url}),
    }.items():
        said = trainctl("run", spec, code=2).stderr
        assert f"{key}: " in said and "hunter2" not in said
    assert proxy.requests == []


def test_the_keys_of_an_upload_are_checked():
    for output, message in [
        ({"upload": "/a/folder"}, "output.upload: expected s3://"),
        ({"upload": "hf://me:hunter2@team/model"}, "expected hf://USER/REPO"),
        ({"upload": "s3://bucket/run-*"}, "no wildcard"),
        ({"upload": "hf://team/model", **CHECKPOINTS}, "upload_checkpoints: needs an s3://"),
        (CHECKPOINTS, "upload_checkpoints: needs an s3://"),
    ]:
        said = train("out", output=output, code=2)
        assert message in said and "hunter2" not in said
    for root in ("s3://me:hunter2@bucket", "hf://", "https://hunter2"):
        result = run(BIN / "traind", "--state-dir", "state", "--data-root", root, check=False)
        assert result.returncode == 2
        assert "--data-root: " in result.stderr and "hunter2" not in result.stderr


def test_a_coordinator_allows_only_the_urls_of_its_data_roots(store, proxy):
    url = new_prefix()
    for name in ("pre/a.jsonl", "prefix2/a.jsonl"):
        store.put(f"{url}/{name}", texts(name))
    write_pair("pair", [list(range(10, 200))])
    for extension in ("idx", "bin"):
        store.put(f"{url}/pair.{extension}", Path(f"pair.{extension}").read_bytes())
    outside = f"{url}/prefix2/a.jsonl"
    train("jobs/earlier", TINY, [{"path": outside}])
    forget()
    proxy.requests.clear()
    denied = "lies outside the coordinator's --data-root"
    with Service(f"{url}/pre/", f"{url}/pair", "hf://team", "jobs") as service:
        for key, spec in [
            ("data.train[0].path", spec_file(TINY, [{"path": outside}])),
            ("data.train[0].path", spec_file(TINY, [{"path": f"{url}/pre*/a.jsonl"}])),
            ("model.from", spec_file({"from": url})),
            ("replay.from", spec_file(replay={"from": f"{url}/prefix2"})),
            ("output.upload", spec_file(output={"upload": f"{url}/prefix2"})),
            ("output.upload", spec_file(output={"upload": "hf://team2/model"})),
        ]:
            refused = service("submit", spec, check=False)
            assert refused.returncode != 0
            assert f"{key}: " in refused.stderr and denied in refused.stderr
        inside = [{"path": f"{url}/pre/a.jsonl"}]
        allowed = spec_file(TINY, inside, output={"upload": "hf://team/model"})
        service("submit", allowed, "--validate-only")
        replays = service.start(spec_file(TINY, inside, replay={"from": "jobs/earlier"}))
        beside = service.start(spec_file(TINY, [{"path": f"{url}/pair"}]))
        assert denied in service.failure(replays) and denied in service.failure(beside)
    assert not proxy.seen("prefix2") and not proxy.seen(r"^GET .*/pair\.")


def test_a_failed_upload_fails_the_job_and_is_repaired_without_training(store, proxy, monkeypatch):
    url = new_prefix()
    keys = {"output": {"upload": url}}
    with monkeypatch.context() as patch:
        for name, value in READER.items():
            patch.setenv(name, value)
        assert f"output.upload: cannot write {url}/" in train("out", **keys, code=1)
    assert not Path("out/metrics.jsonl").exists()

    # This is what a kill in the middle of a large file leaves.
    store.call("POST", f"{url}/model/model.safetensors", query="?uploads")
    assert store.names(url, "uploads")
    proxy.fail("^PUT .*/model/model.safetensors", "flip", 403)
    assert "only repeats the upload" in train("out", **keys, code=1)
    assert read_json("out/summary.json")["state"] == "FAILED" and not store.names(url, "uploads")
    assert not {"model/config.json", "summary.json"} & {*store.names(url)}
    before = Path("out/metrics.jsonl").read_text()
    assert url in train("out", **keys)
    assert Path("out/metrics.jsonl").read_text() == before
    for path in Path("out/model").iterdir():
        assert store.get(f"{url}/model/{path.name}") == path.read_bytes()
    for summary in read_json("out/summary.json"), json.loads(store.get(f"{url}/summary.json")):
        assert (summary["state"], summary["uploaded_to"]) == ("SUCCEEDED", url)
    assert store.checkpoints(url) == []

    names = store.names(url)
    assert "holds the result of job" in train("again", **keys, code=2)
    assert store.names(url) == names
    store.put(f"{url}/mine/model/config.json", "{}")
    assert "would be overwritten" in train("again", output={"upload": f"{url}/mine"}, code=2)
    # The keys change no result, so a finished job can be sent elsewhere.
    train("out", output={"upload": f"{url}/more", **CHECKPOINTS})
    assert steps_of(store.checkpoints(f"{url}/more")) == [4]
    assert "differs in trainer.train_steps" in train(
        "again", steps=5, output={"upload": f"{url}/more", **CHECKPOINTS}, code=2
    )


def test_a_job_goes_on_only_into_a_prefix_without_a_result(store, proxy):
    first, second = new_prefix(), new_prefix()
    train("out", steps=2, output={"upload": first})

    def go_on(steps, url):
        changes = [f"--set=trainer.train_steps={steps}", f"--set=output.upload={url}"]
        return run(BIN / "trainctl", "resume", "out", *changes, check=False)

    assert go_on(3, second).returncode == 0
    for url, reason in [(first, "holds the result of job"), (f"{second}/", "an earlier result")]:
        refused = go_on(4, url)
        assert refused.returncode == 2 and reason in refused.stderr
        assert len(Path("out/metrics.jsonl").read_text().splitlines()) == 3
        assert Path("out/model/model.safetensors").exists()


def test_a_job_uploads_nothing_once_another_has_taken_its_prefix(store, proxy):
    url = new_prefix()

    def take_over(*reply):
        store.put(f"{url}/.traind-claim.json", '{"job_id": "later"}')
        return reply

    proxy.fail("^PUT .*claim", None, take_over)
    assert "job later has taken over" in train("out", output={"upload": url, **CHECKPOINTS}, code=1)
    assert store.names(url) == [".traind-claim.json"]


def test_steps_go_on_while_a_checkpoint_is_sent_and_no_other_job_takes_the_prefix(store, proxy):
    url = new_prefix()
    gate = threading.Event()
    proxy.fail("^PUT .*/checkpoints/.*optimizer", 403, gate)
    output = {"upload": url, **CHECKPOINTS}
    spec = spec_file(steps=ENDLESS, checkpoint={"every_steps": 20, "keep": 1}, output=output)
    with Service(url) as service:
        try:
            job = service.start(spec)
            eventually(lambda: not proxy.orders)
            service.beyond(job, service.get(job)["step"] + 60)
            assert store.checkpoints(url) == []
            assert f"is reserved for job {job}" in train("other", output=output, code=2)
        finally:
            gate.set()
        step = service.pause(job)["checkpoint_step"]
        assert "the job goes on, and will try again" in service("logs", job).stdout
    [name] = store.checkpoints(url)
    assert steps_of([name]) == [step]
    assert all(key.startswith(name) for key in store.names(f"{url}/checkpoints"))
    assert len(store.get(f"{url}/metrics.jsonl").splitlines()) == step
    assert not proxy.seen("^PUT .*/model/")
    assert proxy.seen("^PUT")[-1].line.endswith(f"{name}/manifest.json")


def test_a_resumed_job_gets_its_best_checkpoint_and_replay_and_passes_over_damage(store):
    url = new_prefix()
    train("base")
    Path("train.jsonl").write_text(texts("aaaa"))
    store.put(f"{url}/prompts.jsonl", '{"prompt": "a"}')
    generate = {"samples": 8, "max_tokens": 8, "prompts": f"{url}/prompts.jsonl"}
    # The model gets ever worse at a byte that it never sees.
    Path("eval.jsonl").write_text(json.dumps({"text": "\1\2\3" * 40}))
    keys = {
        "model": {"from": "./base"},
        "train": [{"path": "train.jsonl"}],
        "steps": 8,
        "data": {"eval": [{"path": "eval.jsonl"}]},
        "eval": {"every_steps": 2, "keep_best": True, "monitor": "eval"},
        "replay": {"generate": generate, "fraction": 0.25},
        "checkpoint": {"every_steps": 2, "keep": 2},
        "output": {"upload": url, **CHECKPOINTS},
    }
    train("first", **keys)
    assert read_json("first/summary.json")["best_step"] == 2
    names = store.checkpoints(url)
    assert names == sorted(os.listdir("first/checkpoints")) and steps_of(names) == [2, 6, 8]

    def damage(name):
        key = f"{url}/checkpoints/{name}/weights-0-of-1.safetensors"
        store.put(key, store.get(key)[:-1] + b"\x7f")

    rewind(store, url, 8)
    damage(names[2])
    forget()
    said = train("second", **keys)
    assert f"passing over the damaged checkpoint {url}/checkpoints/{names[2]}" in said
    assert model_digest("second") == model_digest("first") and losses("second") == losses("first")
    assert not Path("cache/traind/generated").exists()
    assert Path("second/generated_replay.jsonl").exists()
    weights = f"checkpoints/{names[2]}/weights-0-of-1.safetensors"
    assert store.get(f"{url}/{weights}") == Path("first", weights).read_bytes()

    rewind(store, url, 8)
    for name in store.checkpoints(url):
        damage(name)
    assert f"every checkpoint in {url} is damaged" in train("third", **keys, code=1)


def test_the_bucket_replaces_a_damaged_checkpoint_and_gets_back_what_it_has_lost(store):
    url = new_prefix()
    keys = {"output": {"upload": url, **CHECKPOINTS}, "resources": {"ranks": 2}}
    train("out", **keys)
    [weights] = Path("out").glob("checkpoints/*/weights-1-of-2.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    store.delete(f"{url}/manifest.json")
    said = train("out", **keys)
    assert "Fetching the checkpoint" in said and "Resumed after step 4" in said
    assert "nothing is trained" not in said
    assert store.get(f"{url}/manifest.json") == Path("out/manifest.json").read_bytes()
    assert "so nothing is trained" in train("elsewhere", **keys)


def test_a_claim_is_no_right_to_replace_a_model_that_someone_else_has_put_there(store, proxy):
    url = new_prefix()
    keys = {"output": {"upload": url}}
    train("typo", train=[{"path": f"{url}/none.txt"}], **keys, code=1)
    store.put(f"{url}/model/pytorch_model.bin", "mine")
    assert "has model, which would be overwritten" in train("out", **keys, code=2)
    assert {*store.names(url)} == {".traind-claim.json", "model/pytorch_model.bin"}


def test_a_pause_after_the_last_step_waits_for_its_checkpoint(store, proxy):
    url = new_prefix()
    gate = threading.Event()
    proxy.fail("^PUT .*/checkpoints/.*optimizer", gate)
    with Service(url) as service:
        try:
            job = service.start(spec_file(output={"upload": url, **CHECKPOINTS}))
            eventually(lambda: not proxy.orders)
            pause = subprocess.Popen([BIN / "trainctl", "--config", service.config, "pause", job])
            service.until(job, lambda now: now["state"] in ("PAUSING", "PAUSED"))
        finally:
            gate.set()
        assert pause.wait() == 0
    assert steps_of(store.checkpoints(url)) == [4]


def test_the_reference_of_a_preference_job_is_not_scored_again(store):
    url = new_prefix()
    pairs = ({"prompt": f"Say {i}: ", "chosen": f"{i}", "rejected": "no"} for i in range(8))
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    keys = {
        "train": [{"path": "pairs.jsonl"}],
        "trainer": {"objective": {"type": "dpo"}},
        "checkpoint": {"every_steps": 2},
        "output": {"upload": url, **CHECKPOINTS},
    }
    assert "with the starting model" in train("first", **keys)
    rewind(store, url, 2)
    # A damaged checkpoint of its own does not keep a job from those in the bucket.
    shutil.rmtree("first/checkpoints/step-00000004-attempt-1")
    Path("first/checkpoints/step-00000002-attempt-1/weights-0-of-1.safetensors").write_text("")
    digest = model_digest("first")
    for name in ("model", "reference_log_probs.bin"):
        shutil.move(Path("first", name), name)
    assert "with the starting model" not in train("first", **keys)
    assert model_digest("first") == digest


def test_each_job_of_a_sweep_gets_a_prefix_of_its_own(store):
    url = new_prefix()
    spec = spec_file(TINY, [PROSE | {"eval_fraction": 0.2}], output={"upload": url})
    trainctl("sweep", spec, "--grid", "trainer.seed=1,2", "--output-dir", "sweep")
    assert len([name for name in store.names(url) if name.endswith("/summary.json")]) == 2


def test_a_result_goes_to_the_hub(monkeypatch):
    hub = Hub()
    try:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        keys = {"train": [PROSE | {"eval_fraction": 0.2}], "output": {"upload": "hf://team/model"}}
        assert "output.upload: the hub needs a token" in train("out", **keys, code=1)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        hub.fail("preupload", (403, {"error": "read only"}, {}))
        assert "may write to team/model" in train("out", **keys, code=1)
        assert not Path("out/metrics.jsonl").exists()
        train("out", **keys)
        repository = hub.repositories["team/model"]
        weights = Path("out/model/model.safetensors").read_bytes()
        assert repository.private and repository.files["model.safetensors"] == weights
        assert b"## Results" in repository.files["README.md"]
        assert read_json("out/summary.json")["uploaded_to"] == "hf://team/model"
    finally:
        hub.close()


# This comes last, as the store needs a while before it takes data for a second bucket.
def test_a_job_loses_its_folder_and_ends_with_the_same_bytes_through_faults(store, proxy):
    url = new_prefix(VERSIONED)
    # The weights take two parts.
    train("base", {"config": TINY["config"] | {"intermediate_size": 22_000}}, steps=1)
    for name in ("a", "b/c"):
        path = Path("data", name + ".jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(texts(name, 30))
    store.put_folder(f"{url}/base", Path("base/model"))
    store.put_folder(f"{url}/data", Path("data"))
    steps = 200 if LONG else 40
    keys = {"steps": steps, "resources": {"ranks": 2}, "data": {"max_seq_len": 32}}
    keys["trainer"] = {"optimizer": {"type": "sgd"}}
    train("unbroken", {"from": "./base"}, [{"path": "data"}], **keys)

    chance = random.Random(1)
    faulted = set()

    def choose(line):
        if re.match("POST .*uploadId", line) and not proxy.seen("^POST .*uploadId"):
            return "lose"
        # No request fails twice in a row, which would only add waits.
        if line in faulted:
            faulted.remove(line)
        elif fault := chance.choice([503, "cut", "lose"] + [None] * (3 if LONG else 12)):
            faulted.add(line)
            return fault
        return None

    proxy.choose = choose
    keys["checkpoint"] = {"every_steps": steps // 2, "keep": 2}
    keys["output"] = {"upload": f"{url}/run", **CHECKPOINTS}
    spec = spec_file({"from": f"{url}/base"}, [{"path": f"{url}/data"}], **keys)
    with Service(url) as service:
        job = service.start(spec)
        service.beyond(job, 0)
        paused = service.pause(job)
        assert 0 < paused["checkpoint_step"] < steps
        assert steps_of(store.checkpoints(f"{url}/run"))[-1] == paused["checkpoint_step"]
        output = paused["output_dir"]
        forget(output)
        store.put(f"{url}/data/a.jsonl", texts("changed"))
        store.put(f"{url}/data/added.jsonl", texts("added"))
        service("resume", job)
        done = service.succeeded(job)
        log = service("logs", job).stdout
    assert "Fetching the checkpoint" in log and done["restarts"] == 0
    assert done["summary"]["uploaded_to"] == f"{url}/run"
    weights = Path("unbroken/model/model.safetensors").read_bytes()
    assert store.get(f"{url}/run/model/model.safetensors") == weights
    assert model_digest(output) == model_digest("unbroken")
    assert losses(output) == losses("unbroken")
    kept = steps_of(store.checkpoints(f"{url}/run"))
    assert len(kept) == 2 and kept[1] == steps

    rewind(store, f"{url}/run", kept[0])
    forget()
    said = trainctl("run", spec, "--output-dir", "elsewhere").stderr
    assert f"step-{kept[0]:08}" in said
    assert model_digest("elsewhere") == model_digest("unbroken")
    assert losses("elsewhere") == losses("unbroken")
    assert store.get(f"{url}/run/model/model.safetensors") == weights
    for fault, method in itertools.product([503, "cut", "lose"], ["GET", "PUT"]):
        assert any(request.fault == fault for request in proxy.seen(f"^{method} "))
    assert proxy.seen("partNumber=2")
    assert any(r.headers.get("range", "").startswith("bytes=8388608-") for r in proxy.requests)
