import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "deployment"))
os.environ.pop("TRAIND_CONFIG", None)


@pytest.fixture(autouse=True)
def no_hub(monkeypatch, tmp_path):
    """A name that goes to the hub meets a closed port on loopback."""
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    from harness import Coordinator

    with Coordinator(tmp_path_factory.mktemp("coordinator"), slots=1) as running:
        yield running
