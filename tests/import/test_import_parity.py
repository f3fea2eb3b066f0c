"""Imported recipes against the losses that tests/parity/check_import.py recorded from TRL."""

import json

import pytest
from trl_cases import CASES, RECIPES, TOLERANCE, lay_out, losses_of_traind


@pytest.mark.parametrize("name", CASES)
def test_twenty_steps_follow_trl(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    lay_out(tmp_path)
    expected = json.loads((RECIPES / "losses.json").read_text())[name]
    assert losses_of_traind(name, tmp_path) == pytest.approx(expected, abs=TOLERANCE)
