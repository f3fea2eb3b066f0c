"""A stand-in for the scheduler and the kubelet: it runs each pod's command as a process.

There are no containers. A volume is a folder, and a mount replaces that prefix in the command's
paths. The only image is IMAGE, which has this checkout's bin/.
"""

import base64
import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from control_plane import ApiError
from harness import BIN

IMAGE = "traind:test"
NODE_LABELS = {"pool": "test", "kubernetes.io/arch": "amd64"}


class WaitingError(Exception):
    """The container cannot start: a reason and a message."""


@dataclass
class Container:
    process: subprocess.Popen
    log: Path
    volumes: dict
    kill_time: float | None = None
    reason: str | None = None

    def rank_pids(self):
        pid = self.process.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def expand(text, variables):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


class Kubelet:
    """For one namespace. `claims` maps a claim's name to its folder."""

    def __init__(self, api, namespace, folder, claims):
        self.api, self.folder, self.claims = api, folder, claims
        self.base = f"/api/v1/namespaces/{namespace}"
        self.namespace = namespace
        # By the pod's uid.
        self.containers = {}
        self.names = {}
        # Tests replace these: whether a pod may start yet, and its address and command prefix.
        self.admits = lambda pod: True
        self.place = lambda pod: ("127.0.0.1", [])
        self.sends_sigterm = True
        self.tokens_issued = 0
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.loop)
        self.thread.start()

    def close(self):
        self.stopping.set()
        self.thread.join()
        for container in self.containers.values():
            container.signal_all(signal.SIGKILL)
            container.process.wait()

    def container_of(self, name):
        return self.containers.get(self.names.get(name))

    def issue_token(self, account):
        """One that lasts as long as the Secret token-N."""
        self.tokens_issued += 1
        holder = {"apiVersion": "v1", "kind": "Secret", "name": f"token-{self.tokens_issued}"}
        self.api.call("POST", f"{self.base}/secrets", {"metadata": {"name": holder["name"]}})
        request = {"spec": {"boundObjectRef": holder}}
        return self.api.call("POST", f"{self.base}/serviceaccounts/{account}/token", request)[
            "status"
        ]["token"]

    def loop(self):
        while not self.stopping.wait(0.1):
            # An outage, or a pod that has changed meanwhile.
            with contextlib.suppress(ApiError):
                pods = self.api.call("GET", f"{self.base}/pods")["items"]
                for uid in self.containers.keys() - {pod["metadata"]["uid"] for pod in pods}:
                    self.reap(uid)
                for pod in pods:
                    self.sync(pod, f"{self.base}/pods/{pod['metadata']['name']}")

    def reap(self, uid):
        """Of a pod that is gone. A real kubelet does not cut a grace short either."""
        container = self.containers[uid]
        if container.process.poll() is None and time.monotonic() < (container.kill_time or 0):
            return
        container.signal_all(signal.SIGKILL)
        self.containers.pop(uid).process.wait()

    def sync(self, pod, path):
        metadata = pod["metadata"]
        container = self.containers.get(metadata["uid"])
        deleted = "deletionTimestamp" in metadata
        if container and container.process.poll() is None:
            self.report(pod, path, "Running", {"running": {}})
            if deleted and container.kill_time is None:
                container.kill_time = time.monotonic() + metadata["deletionGracePeriodSeconds"]
                if self.sends_sigterm:
                    container.process.terminate()
            if deleted and time.monotonic() > container.kill_time:
                container.signal_all(signal.SIGKILL)
        elif container and not deleted and pod["spec"]["restartPolicy"] == "Always":
            self.start(pod, path)
        elif container or deleted:
            self.report_end(pod, path, container)
            if deleted:
                self.api.call("DELETE", f"{path}?gracePeriodSeconds=0")
        elif "nodeName" not in pod["spec"]:
            self.schedule(pod, path)
        else:
            self.start(pod, path)

    def schedule(self, pod, path):
        if not pod["spec"].get("nodeSelector", {}).items() <= NODE_LABELS.items():
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": "no node has those labels",
            }
            self.api.call("PATCH", f"{path}/status", {"status": {"conditions": [condition]}})
        elif self.admits(pod):
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "node"}}
            self.api.call("POST", f"{path}/binding", binding)

    def report(self, pod, path, phase, state):
        spec = pod["spec"]["containers"][0]
        before = pod["status"].get("containerStatuses", [{}])[0].get("state", {})
        if pod["status"]["phase"] == phase and before.keys() == state.keys():
            return
        status = {
            "name": spec["name"],
            "image": spec["image"],
            "ready": "running" in state,
            "state": state,
        }
        ready = {"type": "Ready", "status": str("running" in state)}
        self.api.call(
            "PATCH",
            f"{path}/status",
            {"status": {"phase": phase, "containerStatuses": [status], "conditions": [ready]}},
        )

    def report_end(self, pod, path, container):
        if container is None:
            return self.report(pod, path, "Failed", {"terminated": {"exitCode": 137}})
        container.signal_all(signal.SIGKILL)
        code = container.process.returncode
        end = {
            "exitCode": code if code >= 0 else 128 - code,
            "reason": container.reason or ("Error" if code else "Completed"),
        }
        if code:
            end["message"] = container.log.read_text()[-2048:]
        self.report(pod, path, "Failed" if code else "Succeeded", {"terminated": end})

    def start(self, pod, path):
        spec, metadata = pod["spec"]["containers"][0], pod["metadata"]
        address, prefix = self.place(pod)
        try:
            if spec["image"] != IMAGE:
                raise WaitingError("ImagePullBackOff", f'Back-off pulling image "{spec["image"]}"')
            variables = self.environment(pod, address)
            volumes = {volume["name"]: self.mount(pod, volume) for volume in pod["spec"]["volumes"]}
        except WaitingError as error:
            return self.report(
                pod,
                path,
                "Pending",
                {"waiting": dict(zip(["reason", "message"], error.args, strict=True))},
            )
        # pytest's folders lie under /tmp, so that is left as it is.
        mounts = {
            mount["mountPath"]: volumes[mount["name"]]
            for mount in spec["volumeMounts"]
            if mount["name"] != "tmp"
        }
        mounts["/opt/traind/bin"] = BIN
        mounted = "(?:^|(?<==))(" + "|".join(map(re.escape, mounts)) + ")(?=/|$)"
        command = [
            re.sub(mounted, lambda m: str(mounts[m[1]]), expand(word, variables))
            for word in spec["command"]
        ]
        log = self.folder / f"{metadata['name']}.log"
        with open(log, "a") as output:
            process = subprocess.Popen(
                [*prefix, *command],
                env=variables,
                cwd="/",
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.containers[metadata["uid"]] = Container(process, log, mounts)
        self.names[metadata["name"]] = metadata["uid"]

    def secret(self, name):
        if self.api.status_of(f"{self.base}/secrets/{name}") == 404:
            raise WaitingError("CreateContainerConfigError", f'secret "{name}" not found')
        data = self.api.call("GET", f"{self.base}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def environment(self, pod, address):
        spec = pod["spec"]["containers"][0]
        variables = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.api.port),
        }
        for source in spec.get("envFrom", []):
            variables |= self.secret(source["secretRef"]["name"])
        fields = {"status.podIP": address}
        for kind in ["labels", "annotations"]:
            fields |= {
                f"metadata.{kind}['{k}']": v for k, v in pod["metadata"].get(kind, {}).items()
            }
        for entry in spec.get("env", []):
            match entry.get("valueFrom"):
                case {"fieldRef": field}:
                    variables[entry["name"]] = fields[field["fieldPath"]]
                case {"secretKeyRef": reference}:
                    variables[entry["name"]] = self.secret(reference["name"])[reference["key"]]
                case None:
                    variables[entry["name"]] = expand(entry.get("value", ""), variables)
        return variables

    def mount(self, pod, volume):
        files = {}
        folder = self.folder / pod["metadata"]["uid"] / volume["name"]
        match volume:
            case {"persistentVolumeClaim": {"claimName": claim}}:
                self.api.call("GET", f"{self.base}/persistentvolumeclaims/{claim}")
                folder = self.claims[claim]
            case {"secret": {"secretName": name}}:
                files = self.secret(name)
            case {"configMap": {"name": name}}:
                files = self.api.call("GET", f"{self.base}/configmaps/{name}")["data"]
            case {"projected": _}:
                token = self.issue_token(pod["spec"]["serviceAccountName"])
                files = {
                    "token": token,
                    "namespace": self.namespace,
                    "ca.crt": self.api.certificate.read_text(),
                }
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder
