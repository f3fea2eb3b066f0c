"""The coordinator's reports to a real MLflow server, which is often out of reach."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
import yaml
from harness import (
    BIN,
    DATA,
    ENDLESS,
    ROOT,
    Client,
    eventually,
    make_certificate,
    run,
    tool,
    write_spec,
)
from mlflow_server import Mlflow, Relay

LONG = bool(os.environ.get("TRAIND_TEST_LONG"))
STEPS = 600 if LONG else 80
SECRET = "a-secret/of:the@server"


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    server = Mlflow(tmp_path_factory.mktemp("mlflow"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def relay(mlflow, monkeypatch):
    with Relay(mlflow) as running:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", running.url)
        yield running


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in [*os.environ]:
        if name.startswith(("MLFLOW_", "TRAIND_CONFIG")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def cached_in(folder):
    return os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}


class Service(Client):
    """A coordinator that can be started again, with the environment of that moment."""

    def __init__(self, folder):
        super().__init__(folder / "state/client.yaml")
        self.log, self.process = folder / "traind.log", None

    def start(self):
        self.config.unlink(missing_ok=True)
        flags = ["--state-dir", self.config.parent, "--slots", "2", "--data-root", DATA]
        flags += ["--data-root", self.log.parent]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [BIN / "traind", *flags], stderr=log, env=cached_in(self.log.parent)
            )
        eventually(self.config.exists)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        assert self.process.wait(timeout=50) == (0 if how == signal.SIGTERM else -how)

    def hold_after(self, job, step):
        """Lets the job's rank run until it is beyond the step, and stops it. Returns its pid."""
        while not (now := self.get(job))["ranks"]:
            assert now["state"] == "QUEUED", now
        pid = now["ranks"][0]["pid"]
        os.kill(pid, signal.SIGCONT)
        metrics = Path(now["output_dir"]) / "metrics.jsonl"
        while not metrics.exists() or metrics.read_bytes().count(b"\n") <= step:
            os.kill(pid, 0)
            time.sleep(0.002)
        while self.get(job)["step"] <= step:
            os.kill(pid, 0)
        os.kill(pid, signal.SIGSTOP)
        self.held = pid
        return pid

    def release(self, how=signal.SIGCONT):
        os.kill(self.__dict__.pop("held"), how)


@pytest.fixture
def service(tmp_path):
    coordinator = Service(tmp_path)
    yield coordinator
    with contextlib.suppress(KeyError, ProcessLookupError):
        coordinator.release(signal.SIGKILL)
    if coordinator.process and coordinator.process.poll() is None:
        coordinator.stop()


def to(experiment):
    return {"mlflow": {"experiment": experiment}}


def run_alone(folder, steps=3, code=0, **more):
    spec = write_spec(folder, steps, **more)
    result = run(
        BIN / "trainctl",
        "run",
        spec,
        "--output-dir",
        folder / "out",
        check=False,
        env=cached_in(folder),
    )
    assert result.returncode == code, result.stderr
    return result.stderr


def assert_whole(mlflow, found, output):
    """The run has each step of metrics.jsonl once."""
    steps = [json.loads(line) for line in (Path(output) / "metrics.jsonl").read_text().splitlines()]
    for key in ("loss", "learning_rate", "grad_norm", "tokens"):
        assert mlflow.curve(found, key) == [(step["step"], step[key]) for step in steps]
    # A step that is repeated takes another time.
    assert [step for step, _ in mlflow.curve(found, "step_seconds")] == [*range(1, len(steps) + 1)]
    for name, loss in json.loads((Path(output) / "summary.json").read_text())["eval"].items():
        points = {0: loss["before"], len(steps): loss["after"]}
        points |= {step["step"]: step["eval"][name]["loss"] for step in steps if step["eval"]}
        assert mlflow.curve(found, f"eval/{name}/loss") == sorted(points.items())
        accuracies = dict(mlflow.curve(found, f"eval/{name}/token_accuracy"))
        assert accuracies[0] == loss["token_accuracy_before"]
        assert accuracies[len(steps)] == loss["token_accuracy"]
    assert mlflow.curve(found, "summary/steps") == [(len(steps), len(steps))]


def test_the_curve_is_whole_after_the_server_was_down_for_part_of_a_job(
    mlflow, service, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.url)
    service.start()
    job = service.submit(
        STEPS, report=to("outage"), tags=["baseline", "team=a"], eval={"every_steps": 25}
    )
    service.hold_after(job, 5)
    found = mlflow.until("outage", lambda found: "loss" in found["metrics"])
    mlflow.kill()
    try:
        service.hold_after(job, STEPS // 2)
        eventually(lambda: "MLflow takes nothing for now" in service.log.read_text())
    finally:
        mlflow.start()
    found = mlflow.until("outage", lambda found: len(mlflow.curve(found, "loss")) > STEPS // 2)
    assert found["status"] == "RUNNING"
    service.release()
    done = service.succeeded(job)
    found = mlflow.ended("outage")
    assert_whole(mlflow, found, done["output_dir"])
    assert done["restarts"] == 0 and found["run_name"] == "tiny"
    wanted = {"baseline": "true", "team": "a", "traind.job_id": job, "traind.state": "SUCCEEDED"}
    assert wanted.items() <= found["tags"].items()
    wanted = {"trainer.learning_rate": "0.003", "data.train.0.path": str(DATA / "orders.jsonl")}
    assert wanted.items() <= found["params"].items()
    assert found["params"]["trainer.optimizer.type"] == done["spec"]["trainer"]["optimizer"]["type"]
    times = [point["timestamp"] for point in mlflow.history(found, "loss")]
    assert found["start_time"] <= times[0] < times[-1] <= found["end_time"]
    watched = service("watch", job).stderr
    assert f"run {found['run_id']}" in watched and "what it misses is sent later" in watched


def test_repeated_steps_lost_replies_and_restarts_double_nothing(mlflow, relay, service):
    seen = Counter()

    def lose_each_kinds_first_reply(path, body):
        kind = (path, '"metrics"' in body)
        seen[kind] += 1
        return "lose" if seen[kind] == 1 and ("runs/create" in path or kind[1]) else None

    relay.fault = lose_each_kinds_first_reply
    service.start()
    job = service.submit(STEPS, report=to("faults"), checkpoint={"every_steps": STEPS // 2})
    service.hold_after(job, 10)
    mlflow.until("faults", lambda found: len(mlflow.curve(found, "loss")) > 10)
    relay.fault = lambda *_: "hang"
    service.release(signal.SIGKILL)
    service.until(job, lambda now: now["attempt"] == 2)
    service.stop(signal.SIGKILL)
    service.start()
    done = service.succeeded(job)
    events = map(json.loads, service("watch", job, "-o", "json").stdout.splitlines())
    assert [event["metrics"]["step"] for event in events if "metrics" in event].count(11) == 2
    service.stop()
    assert "the next coordinator sends the rest" in service.log.read_text()

    relay.fault = lambda *_: None
    service.start()
    assert_whole(mlflow, mlflow.ended("faults"), done["output_dir"])
    service.stop()
    # A job that MLflow has in full is not asked about again, unless a crash spoiled its mark.
    mark = service.config.parent / "mlflow" / job
    for is_spoiled in (False, True):
        whole = mark.read_text()
        mark.write_text(whole[:-1] if is_spoiled else whole)
        relay.headers.clear()
        service.start()
        eventually(lambda whole=whole: mark.read_text() == whole)
        service.stop()
        assert bool(relay.headers) == is_spoiled
    assert_whole(mlflow, mlflow.ended("faults"), done["output_dir"])


def test_a_folder_keeps_its_run_through_pauses_and_later_jobs(mlflow, relay, service, tmp_path):
    service.start()
    options = {"report": to("states"), "flags": ["--output-dir", tmp_path / "out"]}
    first = service.submit(ENDLESS, **options)
    service.beyond(first, 0)
    service("pause", first)
    mlflow.until("states", lambda found: found["tags"].get("traind.state") == "PAUSED")
    second = service.submit(ENDLESS, ranks=2, **options)
    service.beyond(second, service.get(first)["step"])
    service("cancel", second)
    found = mlflow.ended("states", "KILLED")
    assert found["tags"]["traind.job_id"] == second and found["params"]["resources.ranks"] == "1"
    assert found["tags"]["traind.changed.resources.ranks"] == "2"
    steps = [step for step, _ in mlflow.curve(found, "step_seconds")]
    assert steps == [*range(1, service.get(second)["step"] + 1)]


@pytest.mark.parametrize("ending", ["interrupt", "deadline"] if LONG else ["interrupt"])
def test_run_waits_for_mlflow_and_sends_the_rest_when_it_is_run_again(
    ending, mlflow, relay, tmp_path
):
    relay.fault = lambda path, body: "hang" if '"metrics"' in body else None
    output = tmp_path / "out"
    command = [
        BIN / "trainctl",
        "run",
        write_spec(tmp_path, 3, report=to(ending)),
        "--output-dir",
        output,
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env=cached_in(tmp_path), text=True
    ) as process:
        assert "MLflow lacks the last points; waiting for it\n" in process.stderr
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        advice = f"{output} (it does not answer); to send the rest, run this command again"
        assert (advice in process.stderr.read()) == (ending == "deadline")
    assert process.returncode == 0
    relay.fault = lambda *_: None
    end_times = set()
    for _ in range(2 if LONG else 1):
        assert "has not got all" not in run_alone(tmp_path, report=to(ending))
        [found] = mlflow.runs(ending)
        end_times.add(found["end_time"])
        assert found["status"] == "FINISHED" and len(end_times) == 1
        assert_whole(mlflow, found, output)


def test_each_job_of_a_sweep_has_a_run_with_its_tasks_scores(mlflow, relay, tmp_path):
    questions = tmp_path / "quiz.jsonl"
    questions.write_text('{"question": "Is it?", "choices": ["yes", "no"], "answer": 0}\n' * 2)
    tasks = [{"path": str(questions), "metric": "choice"}]
    spec = write_spec(tmp_path, 3, report=to("sweep"), eval={"every_steps": 2, "tasks": tasks})
    flags = ["--grid", "trainer.learning_rate=0.001,0.002", "--output-dir", tmp_path / "out"]
    run(BIN / "trainctl", "sweep", spec, *flags, env=cached_in(tmp_path))
    runs = mlflow.runs("sweep")
    assert sorted(found["params"]["trainer.learning_rate"] for found in runs) == ["0.001", "0.002"]
    for found in runs:
        output = Path(found["tags"]["traind.output_dir"])
        assert_whole(mlflow, found, output)
        quiz = json.loads((output / "summary.json").read_text())["tasks"]["quiz"]
        before, middle, after = mlflow.curve(found, "eval/quiz/choice")
        assert (before, middle[0], after) == (
            (0, quiz["before"]["value"]),
            2,
            (3, quiz["after"]["value"]),
        )


def test_a_failure_and_odd_names_and_values_stay_within_mlflows_limits(mlflow, relay, tmp_path):
    # An older server takes less than the real one behind the relay.
    refusal = (400, {"error_code": "INVALID_PARAMETER_VALUE"})
    relay.fault = lambda path, body: refusal if '"trainer.batch_size"' in body else None
    source = {"path": str(DATA / "orders.jsonl"), "eval_fraction": 0.02}
    sources = [source | {"name": name} for name in ("größe", "grüße", "a.b")]
    sources += [{"path": source["path"], "name": f"more{number}"} for number in range(30)]
    config = {"model_type": "llama", "num_attention_heads": 2, "num_hidden_layers": 1}
    config |= {"hidden_size": 32, "intermediate_size": 64, "transformers_version": "é" * 7000}
    experiment = "odd & 'rare' / é?"
    said = run_alone(
        tmp_path,
        steps=40,
        code=1,
        report=to(experiment),
        tags=["../up", "why?", "mlflow.user=root", "k=1", "k=2"],
        model={"config": config},
        data={"train": sources},
        trainer={"learning_rate": 1e30},
    )
    assert "MLflow refuses the parameter trainer.batch_size" in said
    [found] = mlflow.runs(experiment)
    assert found["status"] == "FAILED" and found["tags"]["traind.last_failure"] in said
    assert "NaN" in [value for _, value in mlflow.curve(found, "loss")]
    assert len([key for key in found["metrics"] if key.startswith("eval/") and "/loss" in key]) == 4
    assert found["params"]["model.config.transformers_version"] == "é" * 2998 + "..."
    assert len(found["params"]) > 100 and found["params"]["data.train.32.name"] == "more29"
    assert {"../up", "why?", "1,2"} <= {*found["tags"].values()}
    assert found["tags"]["tag.mlflow.user"] == "root"


def test_credentials_reach_mlflow_and_nothing_else(mlflow, service, tmp_path, monkeypatch):
    (tmp_path / "tls").mkdir()
    certificate, key = make_certificate(tmp_path / "tls")
    (tmp_path / "tls/client.pem").write_text(certificate.read_text() + key.read_text())
    with Relay(mlflow, (certificate, key)) as relay:
        for name, value in {
            "TRACKING_URI": relay.url + "/",
            "TRACKING_TOKEN": SECRET,
            "TRACKING_SERVER_CERT_PATH": certificate,
            "TRACKING_CLIENT_CERT_PATH": tmp_path / "tls/client.pem",
            "EXPERIMENT_NAME": "guarded",
        }.items():
            monkeypatch.setenv(f"MLFLOW_{name}", str(value))
        relay.fault = lambda *_: (401, {"message": f"{SECRET} has expired"})
        service.start()
        job = service.submit(STEPS, report={"mlflow": {}})
        assert b"MLFLOW_" not in Path(f"/proc/{service.hold_after(job, 0)}/environ").read_bytes()
        eventually(lambda: "credentials; it says: *** has expired" in service.log.read_text())
        assert {headers["Authorization"] for headers in relay.headers} == {f"Bearer {SECRET}"}
        service.release()
        service("cancel", job)

        def first_request(**variables):
            service.stop()
            relay.headers.clear()
            for name, value in variables.items():
                monkeypatch.setenv(f"MLFLOW_{name}", value)
            service.start()
            return eventually(lambda: relay.headers)[0]

        basic = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
        headers = first_request(TRACKING_USERNAME="me", TRACKING_PASSWORD=SECRET, WORKSPACE="ours")
        assert (headers["Authorization"], headers["X-MLFLOW-WORKSPACE"]) == (basic, "ours")
        service.stop()
        monkeypatch.delenv("MLFLOW_TRACKING_SERVER_CERT_PATH")
        service.start()
        eventually(lambda: "SSL peer certificate" in service.log.read_text())
        relay.fault = lambda *_: None
        address = f"https://me:a-secret%2Fof:the%40server@{relay.address}"
        headers = first_request(
            TRACKING_URI=address, TRACKING_PASSWORD="", TRACKING_INSECURE_TLS="true"
        )
        assert headers["Authorization"] == basic
        mlflow.ended("guarded", "KILLED")
        service.stop()
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        assert b"a-secret" not in path.read_bytes(), path
        assert relay.address.encode() not in path.read_bytes(), path


@pytest.mark.parametrize("address", ["", "sqlite:///mlflow.db"])
def test_a_job_that_asks_for_mlflow_needs_a_servers_address(address, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    assert "report.mlflow: MLFLOW_TRACKING_URI" in run_alone(tmp_path, code=2, report=to("none"))
    assert not (tmp_path / "out").exists()
    if address:
        assert "MLflow" not in run_alone(tmp_path, steps=1)


def test_the_chart_gives_the_secret_to_the_coordinator_alone():
    values = "image=traind,secrets.mlflow=tracking-secret"
    text = run(tool("helm"), "template", ROOT / "deploy/helm/traind", "--set", values).stdout
    [user] = (part for part in yaml.safe_load_all(text) if "tracking-secret" in str(part))
    [coordinator] = user["spec"]["template"]["spec"]["containers"]
    assert coordinator["envFrom"] == [{"secretRef": {"name": "tracking-secret"}}]
