"""A disk that fails on demand, under the real programs. operation.h describes its library."""

import contextlib
import fcntl
import functools
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import grpc
from harness import BIN, ROOT, Client, eventually, protos, run, tool

ALWAYS = 10**9


@functools.cache
def library():
    """The folder that holds the compiled library for as long as this process lives."""
    folder = tempfile.TemporaryDirectory()
    sources = [ROOT / "tests/disk" / name for name in ("hooks.cc", "operation.cc")]
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}", "-o", f"{folder.name}/faulty_disk.so"]
    run(tool("x86_64-conda-linux-gnu-g++", "build"), *flags, *sources, "-ldl")
    return folder


class Fired(NamedTuple):
    rule: str
    program: str
    call: str
    effect: str
    path: str


class Disk:
    """Programs that get `environment` find the disk at `root`, and their cache on it."""

    def __init__(self, control):
        self.control = control.resolve()
        self.root = self.control / "root"
        for folder in (self.root, self.control / "rules"):
            folder.mkdir(parents=True)
        for name in ("lock", "fired"):
            (self.control / name).touch()
        (self.control / "tmp").mkdir()
        self.environment = os.environ | {
            "LD_PRELOAD": f"{library().name}/faulty_disk.so",
            "FAULTY_DISK": str(self.control),
            "TMPDIR": str(self.control / "tmp"),
            "XDG_CACHE_HOME": str(self.root / "cache"),
        }
        self._ids = itertools.count()
        self.settle()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()

    def fail(self, calls, effect, pattern="*", program="*", skip=0, times=1):
        """Adds a rule, and returns its id.

        `calls` has some of open, create, stat, list, read, map, write, sync, close, rename, link,
        mkdir, remove and mount. `effect` is EIO, ESTALE, ENOSPC, ENOENT, short or torn (for a
        write), bus (for a map), nfs (for a mount), kill (of the caller), off (the power) or none.
        """
        rule = f"{next(self._ids):06}"
        text = f"{skip} {times} {program} {','.join(calls.split())} {effect} {self.root}/{pattern}"
        with self._locked():
            (self.control / "rules" / rule).write_text(text)
        return rule

    def heal(self):
        with self._locked():
            for rule in (self.control / "rules").iterdir():
                rule.unlink()

    def fired(self):
        with self._locked():
            lines = (self.control / "fired").read_text().splitlines()
        return [Fired(*line.split(" ", 4)) for line in lines]

    def is_off(self):
        return (self.control / "off").exists()

    def start(self, program, *arguments, **options):
        command = [str(word) for word in (BIN / program, *arguments)]
        return subprocess.Popen(command, env=self.environment, **options)

    def trainctl(self, *arguments, **options):
        return run(BIN / "trainctl", *arguments, env=self.environment, **options)

    def processes(self):
        """The ids of those that were started on this disk, and of their children."""
        mark = f"FAULTY_DISK={self.control}".encode()
        found = []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in file.read_bytes().split(b"\0"):
                    found.append(int(file.parent.name))
        return found

    def kill_all(self):
        def none_left():
            found = self.processes()
            for process in found:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            return not found

        # A process has no environment for a moment while it starts another program.
        while not (none_left() and none_left()):
            pass

    def settle(self):
        """Counts all that is there as synced. It must follow a test's own changes to the disk."""
        with self._locked():
            for name in ("synced", "lost", "removed"):
                shutil.rmtree(self.control / name, ignore_errors=True)
                (self.control / name).mkdir()
            for path in (self.root, *self.root.rglob("*")):
                contents = _listing(path) if path.is_dir() else path.read_bytes()
                (self.control / f"synced/{path.stat().st_ino}").write_bytes(contents)

    def survivors(self, chance=None):
        """A folder with what a power loss would leave now.

        That is only what was synced. With `chance`, a `random.Random`, a folder may also have its
        newer entries, and a file some or all of its newer bytes.
        """
        copy = self.control / "survivors"
        shutil.rmtree(copy, ignore_errors=True)
        with self._locked():
            paths = [self.root, *self.root.rglob("*")] if chance else []
            live = {path.stat().st_ino: path for path in paths}
            self._copy(self.root.stat().st_ino, True, copy, live, chance)
        return copy

    def lose_power(self, chance=None):
        (self.control / "off").touch()
        self.kill_all()
        copy = self.survivors(chance)
        shutil.rmtree(self.root)
        copy.rename(self.root)
        self.settle()
        (self.control / "off").unlink()

    def _copy(self, inode, is_folder, to, live, chance):
        record = self.control / f"synced/{inode}"
        contents = record.read_bytes() if record.exists() else b""
        lucky = inode in live and chance.random() < 0.5
        if not is_folder:
            if lucky and not (self.control / f"lost/{inode}").exists():
                newer = live[inode].read_bytes()
                end = chance.choice([len(newer), chance.randint(0, len(newer))])
                contents = newer[:end] + contents[end:] if end < len(newer) else newer
            to.write_bytes(contents)
            return
        to.mkdir()
        for entry in (_listing(live[inode]) if lucky else contents).split(b"\0")[:-1]:
            number, kind, name = entry.decode().split(" ", 2)
            self._copy(int(number), kind == "folder", to / name, live, chance)

    @contextlib.contextmanager
    def _locked(self):
        with open(self.control / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _listing(folder):
    return b"".join(
        f"{path.stat().st_ino} {'folder' if path.is_dir() else 'file'} {path.name}\0".encode()
        for path in sorted(folder.iterdir())
    )


def files_in(folder):
    """The bytes of each file below a folder, by its relative name. Hidden ones are left out."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {str(name): path.read_bytes() for name, path in files.items() if str(name)[0] != "."}


class Service(Client):
    """A coordinator whose state, jobs and ranks are on the disk."""

    def __init__(self, disk, *flags, slots=1):
        super().__init__(disk.root / "state/client.yaml")
        self.disk, self.flags = disk, ("--slots", slots, *flags)
        self.log = disk.control / "traind.log"
        self.process = self.channel = None

    def __call__(self, *arguments, **options):
        return self.disk.trainctl("--config", self.config, *arguments, **options)

    def start(self):
        """Starts it, unless it runs. Returns false if a fault has ended it, or cut the power."""
        if self.process and self.process.poll() is None:
            return not self.disk.is_off()
        listening = self._starts()
        with open(self.log, "a") as log:
            flags = ["--state-dir", self.config.parent, *self.flags]
            self.process = self.disk.start("traind", *flags, stderr=log)

        def ended():
            return self.process.poll() is not None or self.disk.is_off()

        eventually(lambda: ended() or self._starts() > listening, self.tail)
        if ended():
            return False
        if self.channel:
            self.channel.close()
        self.channel = grpc.insecure_channel(
            self.endpoint["address"], [("grpc.enable_http_proxy", 0)]
        )
        self._metadata = [("authorization", f"Bearer {self.endpoint['token']}")]
        return True

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, method, **fields):
        """Calls the API, which is far quicker than trainctl. Returns the job."""
        messages = protos("job_service")
        send = self.channel.unary_unary(
            f"/traind.v1.JobService/{method}",
            lambda request: request.SerializeToString(),
            getattr(messages, f"{method}Response").FromString,
        )
        request = getattr(messages, f"{method}Request")(**fields)
        return send(request, timeout=0.5, metadata=self._metadata).job

    def tail(self):
        return self.log.read_text()[-3000:]

    def _starts(self):
        return self.log.read_text().count("Listening on") if self.log.exists() else 0
