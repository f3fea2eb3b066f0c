"""A real etcd, kube-apiserver and kube-controller-manager, on loopback."""

import http.client
import json
import os
import secrets
import ssl
import subprocess

from harness import eventually, free_port, make_certificate, run, tool

CONTROLLERS = "job,statefulset,serviceaccount,garbagecollector,root-ca-cert-publisher,resourcequota"


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        self.certificate, self.key = make_certificate(folder)
        self.port, self.token = free_port(), secrets.token_hex(16)
        self.etcd = f"http://127.0.0.1:{free_port()}"
        self.context = ssl.create_default_context(cafile=self.certificate)
        self.processes = {}
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.touch(0o600)
        server = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))

    def launch(self, name, **flags):
        arguments = [f"--{key.replace('_', '-')}={value}" for key, value in flags.items()]
        with open(self.folder / f"{name}.log", "a") as log:
            self.processes[name] = subprocess.Popen(
                [tool(name), *arguments], stdout=log, stderr=log
            )

    def start(self):
        peers = f"http://127.0.0.1:{free_port()}"
        self.launch(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=self.etcd,
            advertise_client_urls=self.etcd,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        self.start_api()

    def start_api(self):
        self.launch(
            "kube-apiserver",
            etcd_servers=self.etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            tls_cert_file=self.certificate,
            tls_private_key_file=self.key,
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="RBAC",
            enable_admission_plugins="OwnerReferencesPermissionEnforcement",
            service_account_issuer="https://127.0.0.1",
            service_account_key_file=self.certificate,
            service_account_signing_key_file=self.key,
            service_cluster_ip_range="198.51.100.0/24",
        )
        eventually(
            lambda: self.status_of("/readyz") == 200, (self.folder / "kube-apiserver.log").read_text
        )
        self.launch(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            controllers=CONTROLLERS,
            leader_elect="false",
            secure_port=0,
            root_ca_file=self.certificate,
        )

    def stop(self, *names):
        for name in names or list(self.processes):
            self.processes[name].kill()
            self.processes.pop(name).wait()

    def stop_api(self):
        # Left running, the controllers would back off for long.
        self.stop("kube-apiserver", "kube-controller-manager")

    def call(self, method, path, body=None, token=None):
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=self.context, timeout=20
        )
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": kind}
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        except (OSError, http.client.HTTPException) as error:
            raise ApiError(0, error) from error
        finally:
            connection.close()
        if reply.status >= 300:
            raise ApiError(reply.status, text)
        return json.loads(text) if text.startswith("{") else text

    def status_of(self, path, token=None):
        try:
            self.call("GET", path, token=token)
        except ApiError as error:
            return error.status
        return 200

    def command(self, name, *arguments, **options):
        """Runs kubectl or helm as the cluster's admin."""
        environment = os.environ | {
            "KUBECONFIG": str(self.kubeconfig),
            "HOME": str(self.folder),
            "XDG_CACHE_HOME": str(self.folder),
        }
        return run(tool(name), *arguments, env=environment, **options)
