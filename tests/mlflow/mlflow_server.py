"""A real MLflow server on loopback, and a relay in front of it that has faults to order."""

import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from harness import ROOT, eventually, free_port, run

# These are all that the server imports. The `mlflow` package would add SciPy, pandas and more.
PACKAGES = """
    mlflow-skinny==3.19.0 alembic==1.20.1 annotated-doc==0.0.7 annotated-types==0.9.0 anyio==4.17.0
    blinker==1.9.0 cachetools==8.0.5 certifi==2026.10.19.post1 charset-normalizer==3.5.3
    click==8.5.1 databricks-sdk==0.180.0 fastapi==0.170.4 flask==3.1.3 flask-cors==6.1.0
    cffi==2.1.1 cryptography==51.0.1 idna==3.22 itsdangerous==2.2.0
    jinja2==3.1.6 mako==1.4.3 markupsafe==3.0.4 opentelemetry-api==1.46.2
    opentelemetry-proto==1.46.2 opentelemetry-sdk==1.46.2
    opentelemetry-semantic-conventions==0.67b2 packaging==26.4 protobuf==7.37.1 pydantic==2.14.4
    pydantic-core==2.50.5 python-multipart==0.0.37 pyyaml==6.0.5 requests==2.34.2
    sqlalchemy==2.1.10 sqlparse==0.6.1 starlette==1.11.2 typing-extensions==4.16.0
    typing-inspection==0.4.5 urllib3==2.8.1 werkzeug==3.1.9
"""
# `mlflow server` runs this application too, in several processes.
SERVE = """
import logging, sys
from mlflow.server import app
logging.getLogger("werkzeug").setLevel(logging.ERROR)
app.run("127.0.0.1", int(sys.argv[1]), load_dotenv=False)
"""


def exchange(port, method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


class Mlflow:
    """It keeps its port and its SQLite store over restarts."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        packages = run(
            ROOT / "tools/env/pip_folder.sh", "--no-deps", "--no-compile", *PACKAGES.split()
        )
        self.environment = {
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "PYTHONPATH": packages.stdout.strip(),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
            "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": str(folder / "artifacts"),
        }

    def start(self):
        def listens():
            assert self.process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        command = [sys.executable, "-c", SERVE, str(self.port)]
        self.process = subprocess.Popen(command, env=self.environment)
        eventually(listens)
        self.get("experiments/get", experiment_id="0")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, method, path, body=None):
        status, reply = exchange(self.port, method, f"/api/2.0/mlflow/{path}", body)
        assert status == 200, reply
        return json.loads(reply)

    def get(self, path, **query):
        return self.call("GET", f"{path}?{urlencode(query)}")

    def post(self, path, **body):
        return self.call("POST", path, json.dumps(body))

    def runs(self, experiment):
        """Each has its `info`, and its `params`, `tags` and latest `metrics` by their keys."""
        known = self.post("experiments/search", max_results=100)["experiments"]
        ids = [entry["experiment_id"] for entry in known if entry["name"] == experiment]
        found = self.post("runs/search", experiment_ids=ids, run_view_type="ALL") if ids else {}
        return [
            run["info"]
            | {
                kind: {entry["key"]: entry["value"] for entry in run["data"].get(kind, [])}
                for kind in ("params", "tags", "metrics")
            }
            for run in found.get("runs", [])
        ]

    def until(self, experiment, condition):
        """The experiment's only run, once it meets the condition."""

        def check():
            runs = self.runs(experiment)
            assert len(runs) <= 1
            return runs and condition(runs[0]) and self.runs(experiment)[0]

        return eventually(check, lambda: self.runs(experiment))

    def ended(self, experiment, status="FINISHED"):
        return self.until(experiment, lambda run: run["status"] == status)

    def history(self, run, key):
        reply = self.get(
            "metrics/get-history", run_id=run["run_id"], metric_key=key, max_results=25_000
        )
        return sorted(reply.get("metrics", []), key=lambda point: point["step"])

    def curve(self, run, key):
        return [(point["step"], point["value"]) for point in self.history(run, key)]


class Relay(ThreadingHTTPServer):
    """Passes requests on to MLflow. `fault` gets each one's path and body, and returns one of:

    None      The request is passed on.
    "drop"    The connection ends at once.
    "hang"    The request gets no reply for as long as the relay lives.
    "lose"    MLflow acts on the request, and the connection ends without a reply.
    a tuple   The relay gives this status and JSON instead.
    """

    def __init__(self, mlflow, certificate_and_key=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.mlflow, self.closed = mlflow, threading.Event()
        self.fault = lambda path, body: None
        self.headers = []
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http{'s' if certificate_and_key else ''}://{self.address}"
        if certificate_and_key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate_and_key)
            context.load_verify_locations(certificate_and_key[0])
            context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        relay = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relay.headers.append(self.headers)
        fault = relay.fault(self.path, body.decode())
        if fault == "hang":
            relay.closed.wait()
        if fault in (None, "lose"):
            status, reply = exchange(relay.mlflow.port, self.command, self.path, body)
        elif isinstance(fault, tuple):
            status, reply = fault[0], json.dumps(fault[1]).encode()
        if not isinstance(fault, str):
            self.send_response(status)
            self.send_header("Content-Length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass
