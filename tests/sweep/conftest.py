import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "deployment"))
os.environ.pop("TRAIND_CONFIG", None)


@pytest.fixture
def coordinator(tmp_path):
    from harness import Coordinator

    with Coordinator(tmp_path) as running:
        yield running
