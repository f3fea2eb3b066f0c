import os
import sys
from pathlib import Path

import pytest

sys.path += [str(Path(__file__).resolve().parents[1] / name) for name in ("deployment", "push")]
os.environ.pop("TRAIND_CONFIG", None)


@pytest.fixture
def disk(tmp_path):
    from faulty_disk import Disk

    with Disk(tmp_path / "disk") as made:
        yield made
