import os

import pytest
from harness import Coordinator

os.environ.pop("TRAIND_CONFIG", None)


@pytest.fixture
def coordinator(tmp_path):
    with Coordinator(tmp_path) as running:
        yield running
