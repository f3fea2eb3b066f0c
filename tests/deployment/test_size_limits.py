"""Steps and jobs that are too large are refused before any work, by every command."""

import pytest
from harness import BIN, run, write_spec


@pytest.mark.parametrize(
    ("trainer", "ratio", "error"),
    [
        ({"batch_size": 1 << 20}, 100_000, "at most 1048576, not 1048576 x 100000"),
        ({"batch_size": 1 << 20}, "dense", "data.packing_ratio, the examples in a step"),
        ({"batch_size": 1}, 100_000, "data.packing_ratio: must be from 1 to"),
        ({"batch_size": (1 << 20) + 1}, 1, "must be from 1 to 1048576, not 1048577"),
        ({"train_steps": 10**15}, 1, "trainer.train_steps: must be from 1 to 1000000000, not"),
    ],
    ids=["product", "dense", "ratio", "batch", "steps"],
)
def test_a_size_past_its_limit_names_its_key(tmp_path, trainer, ratio, error):
    spec = write_spec(tmp_path, 1000, trainer=trainer, data={"packing_ratio": ratio})
    for command in (["validate"], ["plan"], ["run", "--output-dir", tmp_path / "out"]):
        result = run(BIN / "trainctl", *command, spec, check=False)
        assert result.returncode == 2
        assert error in result.stderr
