"""No process with gRPC frees OpenSSL's state at its exit, as gRPC's threads may still use it.

That race is too rare to wait for, so a preloaded library reports the cleanup itself.
"""

import pytest
from harness import ROOT, Coordinator, run, tool


@pytest.fixture
def cleanups(tmp_path, monkeypatch):
    """A file with the name of each program that ran the cleanup."""
    library, report = tmp_path / "watcher.so", tmp_path / "cleanups"
    source = ROOT / "tests/deployment/exit_watcher.cc"
    compiler = tool("x86_64-conda-linux-gnu-g++", "build")
    run(compiler, "-shared", "-fPIC", source, "-o", library, "-ldl")
    report.touch()
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("EXIT_WATCHER_REPORT", str(report))
    return report


def test_client_coordinator_and_ranks_leave_openssl_alone(cleanups, tmp_path):
    with Coordinator(tmp_path) as coordinator:
        coordinator.succeeded(coordinator.submit(2))
    # The `openssl` that made the certificate shows that the watcher works.
    assert set(cleanups.read_text().split()) == {"openssl"}
