"""The faulty disk itself loses what a real one may lose, and no more."""

import random
import signal
import sys

from faulty_disk import files_in
from harness import run

PRELUDE = """
import os
def sync(path):
    file = os.open(path, os.O_RDONLY)
    os.fsync(file)
    os.close(file)
def write(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)
"""


def do(disk, code, check=True):
    return run(
        sys.executable, "-c", PRELUDE + code, env=disk.environment, cwd=disk.root, check=check
    )


def test_bytes_and_names_each_need_their_own_sync(disk):
    do(disk, "write('whole', 'ab'); sync('whole'); write('empty', 'ab'); sync('.')")
    do(disk, "write('whole', 'cd', 'a'); write('unnamed', 'ab'); sync('unnamed')")
    do(disk, "os.mkdir('new'); write('new/file', 'ab'); sync('new/file'); sync('new')")
    seen = {files_in(disk.survivors(random.Random(seed)))["whole"] for seed in range(60)}
    assert seen == {b"ab", b"abc", b"abcd"}
    disk.lose_power()
    assert files_in(disk.root) == {"whole": b"ab", "empty": b""}


def test_an_unsynced_rename_or_removal_is_undone(disk):
    do(disk, "write('a', 'old'); write('b', 'gone'); sync('a'); sync('b'); sync('.')")
    do(disk, "os.remove('b'); write('c', 'new'); sync('c'); os.rename('c', 'a')")
    assert files_in(disk.survivors()) == {"a": b"old", "b": b"gone"}
    do(disk, "sync('.')")
    assert files_in(disk.survivors()) == {"a": b"new"}


def test_a_sync_after_a_failed_one_writes_only_newer_bytes(disk):
    do(disk, "write('a', 'ab'); sync('a'); sync('.')")
    disk.fail("sync", "EIO", "a")
    assert "Input/output error" in do(disk, "write('a', 'cd', 'a'); sync('a')", False).stderr
    do(disk, "write('a', 'ef', 'a'); sync('a')")
    assert files_in(disk.survivors()) == {"a": b"ab\0\0ef"}
    do(disk, "write('a', 'abcd', 'r+'); sync('a')")
    assert files_in(disk.survivors()) == {"a": b"abcdef"}


def test_a_rule_counts_its_calls_across_processes(disk):
    disk.fail("write", "short", "a", skip=1)
    code = "print(os.write(os.open('a', os.O_WRONLY | os.O_CREAT), b'abcd'))"
    assert [int(do(disk, code).stdout) for _ in range(3)] == [4, 2, 4]
    disk.fail("write", "kill", "a")
    assert do(disk, code, check=False).returncode == -signal.SIGKILL
    assert [fault.effect for fault in disk.fired()] == ["short", "kill"]
