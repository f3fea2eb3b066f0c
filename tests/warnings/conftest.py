import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "deployment"))
os.environ.pop("TRAIND_CONFIG", None)


@pytest.fixture
def desk(tmp_path):
    from desk import Desk

    return Desk(tmp_path)
