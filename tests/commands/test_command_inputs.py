"""Output folders, jobs as models, standard input, --validate-only, and errors as JSON."""

import json
import os
import shutil
import signal
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from harness import BIN, DATA, ENDLESS, Client, eventually, run, write_spec

ANSWER = ["--max-tokens", "4", "-o", "json"]


def alone(*words, **options):
    return run(BIN / "trainctl", *words, **options)


def error_of(result):
    error = json.loads(result.stderr.splitlines()[-1])["error"]
    assert error["exit_code"] == result.returncode != 0
    assert "Error: " not in result.stderr
    return error


@pytest.fixture(scope="module")
def trained(admin):
    return admin.succeeded(admin.submit(4, name="first=1", eval={"every_steps": 2}))


@pytest.fixture
def spec(tmp_path):
    return write_spec(tmp_path, 2)


def test_list_has_the_held_out_loss_of_the_new_data(admin, trained):
    sets = trained["summary"]["eval"]
    assert sets["prose"]["replayed"]
    assert trained["eval_loss"] == sets["orders"]["after"]
    heading, row = admin("list", "--name", "first=1").stdout.splitlines()
    assert row[heading.index("EVAL_LOSS") :].startswith(f"{trained['eval_loss']:.4f}")


def test_get_and_logs_read_a_folder_as_the_coordinator_does(admin, trained, tmp_path):
    folder = trained["output_dir"]
    job = json.loads(alone("get", folder, "-o", "json").stdout)
    for key in ["id", "name", "state", "step", "loss", "eval_loss", "checkpoint_step", "summary"]:
        assert job[key] == trained[key], key
    assert "SUCCEEDED" in alone("get", folder).stdout
    with open(Path(folder) / "logs" / os.listdir(Path(folder) / "logs")[0], "ab") as log:
        log.write(b"\x1b[2J \xff\n" + b"long " * 200_000 + b"\nunfinished")
    for flags in [[], ["-f"], ["--attempt", "1", "--rank", "0"]]:
        assert alone("logs", folder, *flags).stdout == admin("logs", "first=1", *flags).stdout
    assert alone("logs", folder, "--rank", "1", check=False).returncode == 1
    for command in ["get", "logs"]:
        assert "is not the output folder" in alone(command, tmp_path, check=False).stderr
    # A folder that holds no job does not hide one of that name.
    (tmp_path / "first=1").mkdir()
    assert trained["id"] in admin("get", "first=1", cwd=tmp_path).stdout


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_folder_is_followed_until_its_job_is_paused_or_killed(ending, tmp_path):
    out = tmp_path / "out"
    spec = write_spec(tmp_path, ENDLESS, eval={"every_steps": 2})

    def now():
        return json.loads(alone("get", out, "-o", "json", check=False).stdout or "{}")

    command = [BIN / "trainctl", "run", spec, "--output-dir", out]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as job:
        try:
            eventually(lambda: "eval_loss" in now())
            assert now()["state"] == "RUNNING"
            logs = subprocess.Popen([BIN / "trainctl", "logs", out, "-f"], stdout=subprocess.PIPE)
            (log,) = (out / "logs").iterdir()
            with log.open("a") as file:
                file.write("a later line\n")
            assert any(b"a later line" in line for line in logs.stdout)
            assert logs.poll() is None
        finally:
            job.send_signal(ending)
    logs.communicate(timeout=90)
    assert logs.returncode == 0
    if ending == signal.SIGTERM:
        assert now()["state"] == "PAUSED"
    else:
        assert now()["state"] != "RUNNING"


def test_a_job_that_failed_at_once_has_logs_and_a_result(admin, tmp_path):
    job = admin.submit(2, data={"train": [{"path": str(DATA / "gone.jsonl")}]})
    waited = admin("wait", job, "-o", "json", check=False)
    failed = json.loads(waited.stdout)
    assert failed["state"] == "FAILED"
    assert error_of(waited)["errors"][0]["key"] == "data.train[0]"
    assert json.loads(alone("get", failed["output_dir"], "-o", "json").stdout)["state"] == "FAILED"
    assert alone("logs", failed["output_dir"], "-f").stdout == admin("logs", job).stdout


def test_the_keys_of_maps_are_printed_in_order(admin, trained):
    folder = Path(trained["output_dir"])
    stored = json.loads((folder / "manifest.json").read_text())
    for job in [stored, trained, json.loads(alone("get", folder, "-o", "json").stdout)]:
        for keys in [job["spec"]["model"]["config"], job["summary"]["eval"]]:
            assert list(keys) == sorted(keys) and len(keys) > 1


def test_a_job_is_a_model_under_each_of_its_names(admin, trained):
    expected = alone("generate", trained["output_dir"], "Hi", *ANSWER).stdout
    for model in ["job:first=1", "first=1", trained["id"]]:
        assert admin("generate", model, "Hi", *ANSWER).stdout == expected
    refused = alone("generate", trained["id"], "Hi", check=False)
    assert refused.returncode == 2 and f"job:{trained['id']} needs a coordinator" in refused.stderr
    assert "there is no job" in admin("generate", "0123456789ab", "Hi", check=False).stderr


def test_a_spec_names_a_job_in_each_way(admin, trained, spec):
    for word in ["job:first=1", f"job:{trained['id'][:7]}", "first=1", trained["id"]]:
        flags = ["--set", f"model={{from: '{word}'}}", "--set", f"replay={{from: '{word}'}}"]
        result = admin("submit", spec, *flags, "--validate-only", "--no-data-check", "-o", "json")
        stored = json.loads(result.stdout)["spec"]
        assert stored["model"]["from"] == stored["replay"]["from"] == trained["output_dir"]
    admin("validate", spec, "--set", "model={from: first=1}")
    for command in ["validate", "run"]:
        refused = alone(command, spec, "--set", f"model={{from: '{trained['id']}'}}", check=False)
        assert refused.returncode == 2 and "job:ID needs a coordinator" in refused.stderr


def test_a_hub_model_stays_one_beside_a_job_of_its_name(admin, spec, tmp_path):
    admin("cancel", admin.submit(2, name="gpt2"))
    flags = ["--set", "model={from: gpt2}", "--validate-only", "--no-data-check", "-o", "json"]
    assert json.loads(admin("submit", spec, *flags).stdout)["spec"]["model"]["from"] == "gpt2"
    (tmp_path / "away.yaml").write_text("address: 127.0.0.1:1\ntoken: any\n")
    for client, model in [(admin, "gpt2"), (Client(tmp_path / "away.yaml"), "private")]:
        refused = client("generate", model, "Hi", check=False)
        assert refused.stderr == alone("generate", model, "Hi", check=False).stderr
        assert "HF_HUB_OFFLINE" in refused.stderr


def test_a_dash_is_standard_input(trained, spec):
    model = trained["output_dir"]
    expected = alone("generate", model, "Two\nlines", *ANSWER).stdout
    assert alone("generate", model, "-", *ANSWER, input="Two\nlines\n").stdout == expected
    prompts = json.dumps({"prompt": "Two\nlines"}) + "\n"
    assert alone("generate", model, "--prompts", "-", *ANSWER, input=prompts).stdout == expected
    rows = (DATA / "orders.jsonl").read_text().splitlines(keepends=True)
    file = spec.parent / "rows.jsonl"
    scores = []
    for text in ["".join(rows[:3]), "".join(rows[3:6])]:
        file.write_text(text)
        piped = alone("evaluate", model, "--data", "-", "-o", "json", input=text).stdout
        assert piped == alone("evaluate", model, "--data", file, "-o", "json").stdout
        scores.append(piped)
    assert scores[0] != scores[1]
    for text, message in [("", "standard input is empty"), ("x" * (17 << 20), "at most 16")]:
        refused = alone("generate", model, "-", input=text, check=False)
        assert refused.returncode == 2 and message in refused.stderr


def test_a_spec_from_standard_input_has_paths_from_the_working_folder(admin, spec):
    flags = ["--set", "data.train.0.path=orders.jsonl", "--validate-only", "-o", "json"]
    result = admin("submit", "-", *flags, input=spec.read_text(), cwd=DATA)
    assert json.loads(result.stdout)["spec"]["data"]["train"][0]["path"].endswith("/orders.jsonl")
    assert "Not checked" not in result.stderr


def test_validate_only_finds_what_validate_finds(admin, spec, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"prompt": "a", "response": "b"}\n{"prompt": \n')

    def job_ids():
        # The jobs of other tests may still change their states.
        return [job["id"] for job in json.loads(admin("list", "-o", "json").stdout)["jobs"]]

    before = job_ids()
    for mistake in [
        "data.train.0.columns={prompt: promt, response: response}",
        "data.train.0.path=bad.jsonl",
    ]:
        flags = [spec, "--set", mistake, "-o", "json"]
        refused = admin("submit", *flags, "--validate-only", check=False)
        assert refused.stdout == ""
        assert error_of(refused) == error_of(alone("validate", *flags, check=False))
    # The upload is the first to miss a model, and has words of its own.
    flags = [spec, "--set", f"model={{from: {tmp_path}/gone}}", "-o", "json"]
    error = error_of(admin("submit", *flags, "--validate-only", check=False))
    assert error["exit_code"] == alone("validate", *flags, check=False).returncode
    assert error["message"].startswith(f"model.from: {tmp_path}/gone: ")
    assert job_ids() == before


def test_validate_only_says_what_it_could_not_check(admin, spec, tmp_path):
    misspelt = [spec, "--validate-only", "--set", "data.train.0.columns={text: txt}"]
    shutil.copy(BIN / "trainctl", tmp_path)
    libraries = run("ldd", BIN / "trainctl").stdout.split()
    folders = ":".join({str(Path(word).parent) for word in libraries if "/envs/" in word})
    words = [tmp_path / "trainctl", "--config", admin.config, "submit", *misspelt]
    lone = run(*words, env=os.environ | {"LD_LIBRARY_PATH": folders})
    assert lone.stdout == "The coordinator would accept the job\n"
    assert "Not checked: the model and the data, as traind-worker is not installed" in lone.stderr
    offline = admin("submit", *misspelt, "--set", "model={from: some/model}")
    assert "Not checked" in offline.stderr
    # This machine shares the coordinator's files, so it can check a server: path too.
    on_server = f"data.train.0.path=server:{DATA}/orders.jsonl"
    assert "txt" in admin("submit", *misspelt, "--set", on_server, check=False).stderr
    assert admin("submit", spec, "--no-data-check", check=False).returncode == 2


def test_errors_are_one_line_of_json_on_standard_error(spec, tmp_path):
    (tmp_path / "away.yaml").write_text("address: 127.0.0.1:1\ntoken: any\n")
    two = ["--set", "trainer.learning_rate=-1", "--set", "data.max_seq_len=-1"]
    keys = {"trainer.learning_rate", "data.max_seq_len"}
    for words, code, status, expected in [
        (["lst"], 2, "INVALID_ARGUMENT", {""}),
        (["plan", spec, "--slots", "0"], 2, "INVALID_ARGUMENT", {"--slots"}),
        (["run", spec, *two], 2, "INVALID_ARGUMENT", keys),
        (["validate", spec, *two], 2, "INVALID_ARGUMENT", keys),
        (["plan", spec, "--gpu", "\x1b\u202e"], 2, "INVALID_ARGUMENT", {"--gpu"}),
        (["get", tmp_path / "gone"], 1, "NOT_FOUND", {""}),
        (["list", "--config", tmp_path / "away.yaml"], 3, "UNAVAILABLE", {""}),
    ]:
        result = alone(*words, "-o", "json", check=False)
        error = error_of(result)
        assert result.stdout == "" and result.stderr.isascii()
        assert (error["exit_code"], error["status"]) == (code, status), words
        assert {one["key"] for one in error["errors"]} == expected, words
        assert all(one["message"] in error["message"] for one in error["errors"])
    for flag in ["-ojson", "--output=json"]:
        assert error_of(alone(flag, "get", check=False))["exit_code"] == 2
    assert alone("get", "json", check=False).stderr.startswith("Error: ")


def test_a_worker_neither_leaves_nor_reads_a_file_of_openmp(trained):
    def file_of(pid):
        return Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")

    # An earlier process with the same id may have left one.
    left = file_of(trained["ranks"][0]["pid"])
    submitted = datetime.fromisoformat(trained["create_time"]).timestamp()
    assert not left.exists() or left.stat().st_mtime < submitted
    words = [BIN / "trainctl", "generate", trained["output_dir"], "Hi", *ANSWER]
    waiting = ["sh", "-c", 'read -r line; exec "$@"', "sh", *words]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        empty = file_of(worker.pid)
        try:
            empty.write_bytes(b"")
            worker.communicate(b"\n", timeout=90)
        finally:
            empty.unlink(missing_ok=True)
    assert worker.returncode == 0
