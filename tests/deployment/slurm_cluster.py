"""A real slurmctld and two slurmd, and a coordinator that uses them."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from harness import BIN, DATA, ROOT, Client, eventually, make_certificate, run
from network import HUB, Nodes


class Cluster:
    """Each node has a network namespace of its own. The caller must be in a private one."""

    def __init__(self, folder):
        self.folder = folder
        self.programs = unpacked_slurm() / "bin"
        self.nodes = Nodes()
        self.conf = folder / "slurm.conf"
        text = (ROOT / "server/launch/slurm/testdata/slurm.conf").read_text()
        for word, value in {
            "SLURM": self.programs.parent,
            "FOLDER": folder,
            "CONTROLLER": HUB,
            "NODE0": self.nodes.address(0),
            "NODE1": self.nodes.address(1),
            "GRES": "Gres=gpu:fake:2",
        }.items():
            text = text.replace(f"@{word}@", str(value))
        self.conf.write_text(text)
        (folder / "gres.conf").write_text("Name=gpu Type=fake File=/dev/zero,/dev/full\n")
        self.environment = os.environ | {
            "SLURM_CONF": str(self.conf),
            "PATH": f"{self.programs}:{os.environ['PATH']}",
        }
        self.controller = self.start("slurmctld")
        stepd = self.programs / "slurmstepd"
        self.daemons = [
            self.start("slurmd", "-N", f"node{index}", "-d", stepd, prefix=self.nodes.prefix(index))
            for index in range(2)
        ]

    def start(self, daemon, *arguments, prefix=()):
        with open(self.folder / "log", "a") as log:
            command = [*prefix, self.programs / daemon, "-D", *arguments]
            return subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)

    def __call__(self, *command, **options):
        return run(*command, env=self.environment, cwd=self.folder, **options).stdout.strip()

    def await_idle(self):
        eventually(
            lambda: self("sinfo", "-h", "-p", "main", "-o", "%D %t", check=False) == "2 idle",
            (self.folder / "log").read_text,
        )

    def jobs(self, *options):
        """The ids of the jobs that have not ended."""
        return self("squeue", "-h", "-o", "%i", *options).split()

    def state(self, job):
        return self("squeue", "-h", "-t", "all", "-o", "%T", "-j", job)

    def ranks(self):
        """The environment of each rank's process on this cluster, by its pid."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cmdline").read_bytes().startswith(b"%s/traind-worker\0rank" % BIN):
                    entries = os.fsdecode((process / "environ").read_bytes()).split("\0")
                    variables = dict(entry.partition("=")[::2] for entry in entries)
                    if variables.get("SLURM_CONF") == str(self.conf):
                        found[int(process.name)] = variables
        return found

    @contextlib.contextmanager
    def outage(self):
        self.controller.terminate()
        self.controller.wait()
        try:
            yield
        finally:
            self.controller = self.start("slurmctld")
            eventually(lambda: "UP" in self("scontrol", "ping", check=False))

    def close(self):
        for daemon in [*self.daemons, self.controller]:
            daemon.terminate()
        for daemon in [*self.daemons, self.controller]:
            daemon.wait()
        self.nodes.close()


def unpacked_slurm():
    folder = run(ROOT / "tools/env/slurm.sh").stdout.strip()
    return Path(folder or pytest.skip("Debian's Slurm cannot be had without apt"))


class SlurmCoordinator(Client):
    """Its shared folder has a name that a shell and Slurm would both expand."""

    def __init__(self, cluster, folder, variables=None, **settings):
        super().__init__(folder / "state/client.yaml")
        self.shared = folder / "sha red %j $HOME"
        self.root = self.shared / "data"
        self.log = folder / "coordinator.log"
        self.environment = cluster.environment | {"XDG_CACHE_HOME": str(folder / "cache")}
        self.environment |= variables or {}
        usual = {"time_limit": "1h", "poll_interval": "300ms", "coordinator": f"{HUB}:7300"}
        (folder / "slurm.yaml").write_text(yaml.safe_dump(usual | settings))
        certificate, key = make_certificate(folder)
        self.flags = ["--slurm", folder / "slurm.yaml", "--slots", "4", "--shared-dir", self.shared]
        self.flags += ["--listen", "0.0.0.0:7300", "--advertise", "127.0.0.1"]
        self.flags += ["--tls-cert", certificate, "--tls-key", key]
        self.flags += ["--data-root", DATA, "--data-root", self.root]
        self.start()

    def start(self):
        self.config.unlink(missing_ok=True)
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(
                [BIN / "traind", "--state-dir", self.config.parent, *self.flags],
                env=self.environment,
                stderr=log,
            )
        eventually(lambda: self.config.exists() or self.process.poll(), self.log.read_text)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self, signal):
        self.process.send_signal(signal)
        self.process.wait()

    def notes(self, pattern="*"):
        """The files through which the coordinator and the nodes talk."""
        return list(self.shared.glob(f".traind-slurm/*/*/{pattern}"))
