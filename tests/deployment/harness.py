"""What the tests of deployment share: commands, waiting, specs and a local coordinator."""

import functools
import hashlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "bin"
DATA = ROOT / "examples/data"
# More steps than any test waits for.
ENDLESS = 20_000


def run(*command, check=True, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=600, **options
    )
    assert not check or result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result


@functools.cache
def tool(name, environment="cluster"):
    return Path(run(ROOT / "tools/env/ensure.sh", environment).stdout.strip()) / "bin" / name


def system_tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def protos(name):
    if str(ROOT / "proto") not in sys.path:
        sys.path.append(str(ROOT / "proto"))
    return grpc.protos(f"traind/v1/{name}.proto")


def eventually(condition, explain=lambda: "", seconds=90):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting: {explain()}"
        time.sleep(0.1)
    return value


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def make_certificate(folder):
    """A self-signed one for loopback, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    options = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-addext"]
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    run(tool("openssl", "build"), *options, names, "-keyout", key, "-out", certificate)
    return certificate, key


def fetch(url, token=None, authority=None, method="GET", headers=None):
    """The status and the text of a reply. `authority` is PEM."""
    headers = dict(headers or {}, **({"Authorization": f"Bearer {token}"} if token else {}))
    secure = urllib.request.HTTPSHandler(
        context=ssl.create_default_context(cadata=authority) if authority else None
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
    try:
        with opener.open(
            urllib.request.Request(url, headers=headers, method=method), timeout=30
        ) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def write_spec(folder, steps, ranks=1, **more):
    """A tiny model, with replay and two held-out sets."""
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    prose = {"path": str(DATA / "prose.txt"), "sample": "document", "eval_fraction": 0.25}
    spec = {
        "name": "tiny",
        "model": {"config": {"model_type": "llama", "num_attention_heads": 2, **shape}},
        "data": {
            "max_seq_len": 512,
            "train": [{"path": str(DATA / "orders.jsonl"), "eval_fraction": 0.02}],
        },
        "replay": {"fraction": 0.2, "sources": [prose]},
        "trainer": {"learning_rate": 3e-3, "batch_size": 4, "train_steps": steps},
        "resources": {"ranks": ranks},
    }
    for key, value in more.items():
        spec[key] = spec.get(key, {}) | value if isinstance(value, dict) else value
    path = folder / "spec.json"
    path.write_text(json.dumps(spec))
    return path


def model_digest(output):
    return hashlib.sha256((Path(output) / "model/model.safetensors").read_bytes()).hexdigest()


class Client:
    """trainctl, with one client.yaml."""

    def __init__(self, config):
        self.config = config

    @property
    def endpoint(self):
        return yaml.safe_load(self.config.read_text())

    def __call__(self, *arguments, **options):
        return run(BIN / "trainctl", "--config", self.config, *arguments, **options)

    def submit(self, steps, ranks=1, flags=(), **more):
        spec = write_spec(self.config.parent.parent, steps, ranks, **more)
        return self("submit", spec, *flags).stdout.strip()

    def get(self, job):
        return json.loads(self("get", job, "-o", "json").stdout)

    def until(self, job, condition):
        """The job, once it meets the condition. It must not end before that."""

        def check():
            now = self.get(job)
            met = condition(now)
            assert met or now["state"] not in ("SUCCEEDED", "FAILED", "CANCELLED"), now | {
                "spec": ""
            }
            return met and now

        return eventually(check, lambda: self.get(job) | {"spec": ""})

    def succeeded(self, job):
        return self.until(job, lambda now: now["state"] == "SUCCEEDED")

    def beyond(self, job, step):
        return self.until(job, lambda now: now["state"] == "RUNNING" and now["step"] > step)

    def messages(self, job):
        """All that a finished job has had, a line each."""
        events = map(json.loads, self("watch", job, "-o", "json", check=False).stdout.splitlines())
        return "\n".join(event["job"]["message"] for event in events if "job" in event)

    def fetch(self, path, **options):
        endpoint = self.endpoint
        given = {"token": endpoint["token"], "authority": endpoint.get("ca_certificate")}
        return fetch(endpoint["page"] + path, **given | options)


class Coordinator(Client):
    """One that runs its ranks here, with TLS and the page."""

    def __init__(self, folder, slots=2, flags=("--data-root", DATA)):
        super().__init__(folder / "state/client.yaml")
        self.config.unlink(missing_ok=True)
        certificate, key = make_certificate(folder)
        flags = ["--slots", str(slots), "--http-port", "0", *flags]
        flags += ["--tls-cert", certificate, "--tls-key", key, "--state-dir", self.config.parent]
        self.process = subprocess.Popen(
            [BIN / "traind", *flags], env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        )
        eventually(self.config.exists)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
