"""The chart, installed in a namespace of its own, with a stand-in kubelet that runs it."""

import json
import secrets

from harness import ROOT, Client, eventually, fetch, free_port
from kubelet import IMAGE, Kubelet

CHART = ROOT / "deploy/helm/traind"
COORDINATOR = "traind-0"


class Release(Client):
    def __init__(self, api, folder):
        super().__init__(folder / "state/client.yaml")
        self.api, self.folder = api, folder
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.base = f"/api/v1/namespaces/{self.namespace}"
        self.jobs_path = f"/apis/batch/v1/namespaces/{self.namespace}/jobs"
        # The API server then refuses every pod that could run as root.
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.call(
            "POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}}
        )
        claims = {"traind-state": folder / "state", "traind-shared": folder / "shared"}
        self.kubelet = Kubelet(api, self.namespace, folder, claims)

    def install(self, host="127.0.0.1", values=None, **ranks):
        port = free_port()
        self.values = {
            "image": IMAGE,
            "slots": 4,
            "listenHost": host,
            "advertise": host,
            "service": {"grpcPort": port, "httpPort": free_port()},
            "shared": {"mountPath": str(self.folder / "shared")},
            # There is no DNS.
            "ranks": {"coordinator": f"{host}:{port}", **ranks},
        } | (values or {})
        self.helm("install")
        self.await_ready()
        return self

    def helm(self, verb):
        (self.folder / "values.json").write_text(json.dumps(self.values))
        self.api.command(
            "helm", verb, "traind", CHART, "-n", self.namespace, "-f", self.folder / "values.json"
        )

    def await_ready(self):
        log = self.folder / f"{COORDINATOR}.log"
        eventually(
            self.config.exists, lambda: log.read_text() if log.exists() else self.list("events")
        )
        pod = self.api.call("GET", f"{self.base}/pods/{COORDINATOR}")["spec"]["containers"][0]
        ports = {port["name"]: port["containerPort"] for port in pod["ports"]}
        for kind in ["startupProbe", "readinessProbe", "livenessProbe"]:
            probe = pod[kind]["httpGet"]
            url = f"{probe['scheme']}://{self.values['advertise']}:{ports[probe['port']]}{probe['path']}"
            assert fetch(url, authority=self.endpoint["ca_certificate"])[0] == 200

    def restart(self, how):
        """Calls `how`, and waits for the coordinator that follows."""
        self.config.unlink()
        how()
        self.await_ready()

    def list(self, kind, selector=""):
        path = self.jobs_path if kind == "jobs" else f"{self.base}/{kind}"
        return self.api.call("GET", f"{path}?labelSelector={selector}")["items"]

    def pod_names(self, job):
        return sorted(pod["metadata"]["name"] for pod in self.list("pods", f"traind/job={job}"))

    def leftovers(self):
        kinds = ["jobs", "pods", "secrets", "services"]
        return [
            item["metadata"]["name"]
            for kind in kinds
            for item in self.list(kind, "traind/coordinator")
        ]

    def await_clean(self):
        eventually(
            lambda: not self.leftovers() and len(self.kubelet.containers) == 1, self.leftovers
        )

    def close(self):
        self.kubelet.close()
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()}")
