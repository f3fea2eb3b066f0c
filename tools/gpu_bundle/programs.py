"""Runs programs so that none of them can hold up the bundle.

A program writes to files and never to a pipe, which a grandchild could keep open. It is ended
with SIGKILL, and is left behind if that does not end it.
"""

import contextlib
import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

import process_tree

POLL_SECONDS = 0.02
# Giving back a full GPU takes a process some seconds.
MOST_SECONDS_TO_DIE = 10
PR_SET_CHILD_SUBREAPER = 36


class CheckError(Exception):
    pass


def read(file: IO[bytes]) -> str:
    """Leaves the file's offset alone, because the program shares it."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


@dataclass(frozen=True)
class Program:
    name: str
    process: subprocess.Popen[bytes]
    files: tuple[IO[bytes], IO[bytes]]
    # Says why its time is up, or returns None.
    overdue: Callable[[], str | None]

    @property
    def stdout(self) -> str:
        return read(self.files[0])

    @property
    def stderr(self) -> str:
        return read(self.files[1])

    def error(self, what: str) -> CheckError:
        return CheckError(f"{self.name} {what}\n{self.stdout}{self.stderr}")

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Raises CheckError if the program ends first, or its time does."""
        while True:
            code = self.process.poll()
            if condition():
                return
            if code is not None:
                raise self.error(f"ended too early, with code {code}")
            if reason := self.overdue():
                raise self.error(reason)
            time.sleep(POLL_SECONDS)

    def finish(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Raises CheckError unless the program exits with 0 in its time."""

        def ended() -> bool:
            code = self.process.poll()
            meanwhile()
            return code is not None

        self.wait_until(ended)
        if self.process.returncode != 0:
            raise self.error(f"ended with code {self.process.returncode}")


@dataclass
class Supervisor:
    # The time.monotonic() after which no program runs. Another thread may bring it forward.
    deadline: float
    # What a program gets, unless it is started with another limit.
    seconds: float
    # How long a killed process is waited for, even beyond the deadline.
    least_seconds_to_die: float
    # The processes that have outlived SIGKILL.
    stuck: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        # Orphans become this process's children, so that `kill_all` finds them.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def expired(self) -> bool:
        return time.monotonic() >= self.deadline

    @contextlib.contextmanager
    def start(
        self, command: Sequence[object], seconds: float | None = None, **env: str
    ) -> Iterator[Program]:
        """The program and its descendants are killed when the block ends."""
        limit = seconds or self.seconds
        end = time.monotonic() + limit

        def overdue() -> str | None:
            if self.expired():
                return "was still running when the whole run had to end"
            return f"did not end in {limit:g} s" if time.monotonic() >= end else None

        words = list(map(str, command))
        name = " ".join(os.path.basename(word) for word in words[:2])
        if self.expired():
            raise CheckError(f"{name} was not started, because the whole run had to end")
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | env,
                start_new_session=True,
            )
            try:
                yield Program(name, process, (stdout, stderr), overdue)
            finally:
                if process.poll() is None:
                    self.kill([process.pid, *process_tree.descendants(process.pid)])
                    process.poll()

    def run(
        self, command: Sequence[object], seconds: float | None = None, **env: str
    ) -> tuple[str, str]:
        """Returns the standard output and error of a program that succeeds."""
        with self.start(command, seconds, **env) as program:
            program.finish()
            return program.stdout, program.stderr

    def run_aloud(self, command: Sequence[object], seconds: float) -> None:
        """Passes the program's standard output on as it comes."""
        with self.start(command, seconds, PYTHONUNBUFFERED="1") as program:
            shown = 0

            def show() -> None:
                nonlocal shown
                text = program.stdout
                print(text[shown:], end="", flush=True)
                shown = len(text)

            program.finish(show)
            print(program.stderr, end="", flush=True)

    def kill(self, pids: Sequence[int]) -> None:
        fresh = [pid for pid in pids if pid not in self.stuck]
        seconds = min(MOST_SECONDS_TO_DIE, self.deadline - time.monotonic())
        self.stuck |= process_tree.kill(fresh, max(seconds, self.least_seconds_to_die))

    def kill_all(self) -> None:
        """Looks again after each round, as a process may fork just before it is killed."""
        while pids := [p for p in process_tree.descendants(os.getpid()) if p not in self.stuck]:
            self.kill(pids)
        self.stuck &= set(process_tree.living_processes())
