import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "deployment"))
from colours import train, write_job  # noqa: E402


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A folder with the job's files, and its output in `trained`."""
    folder = tmp_path_factory.mktemp("colours")
    write_job(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        train(folder, "trained")
    return folder


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TRAIND_CONFIG", raising=False)
