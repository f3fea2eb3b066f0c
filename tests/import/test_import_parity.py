"""Imported recipes against the losses that tests/parity/check_import*.py recorded."""

import json

import pytest
from recipe_cases import TESTDATA, TOLERANCE, cases_of, lay_out, losses_of_traind

TRAINERS = ("trl", "llama_factory", "axolotl")


@pytest.mark.parametrize(
    ("trainer", "name"), [(trainer, name) for trainer in TRAINERS for name in cases_of(trainer)]
)
def test_twenty_steps_follow_the_trainer(trainer, name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    lay_out(trainer, tmp_path)
    expected = json.loads((TESTDATA / trainer / "losses.json").read_text())[name]
    assert losses_of_traind(name, tmp_path) == pytest.approx(expected, abs=TOLERANCE)
