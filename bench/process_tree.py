"""Finds and kills what a process has started, in whatever process group or session."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path

# A process that is stuck in a driver outlives SIGKILL.
SECONDS_TO_DIE = 5.0


def living_processes() -> dict[int, int]:
    """The parent of each process that has a thread left."""
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            # Unlike `cmdline`, this file can be read while the process is stuck.
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            state, parent, threads = fields[0], int(fields[1]), int(fields[17])
            if state != b"Z" or threads > 1:
                parents[int(name)] = parent
    return parents


def descendants(pid: int) -> list[int]:
    """Parents come before their children."""
    parents = living_processes()
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


def kill(pids: Iterable[int], seconds: float = SECONDS_TO_DIE) -> set[int]:
    """Sends SIGKILL, waits at most `seconds`, and returns those that are still there."""
    end = time.monotonic() + seconds
    left = set()
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
            left.add(pid)
    while (left := left & living_processes().keys()) and time.monotonic() < end:
        time.sleep(0.01)
    return left
