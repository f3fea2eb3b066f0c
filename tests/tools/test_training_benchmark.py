"""The training benchmark's choices and arithmetic, on made-up runs."""

import json
import math
import os
import sys
from pathlib import Path

import process_tree
import pytest
from training_contestants import Peer, Processor, Traind, default_precisions, select_peers
from training_results import Contest, useful_flops
from training_runs import Job, Outcome, RunError, run_traind

OLD = Processor("old", ())
NEW = Processor("new", ("AMX",))
CONFIG = {
    "hidden_size": 8,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "vocab_size": 100,
}
STEP = [{"input_ids": [1] * 5, "labels": [-100, -100, 1, 1, 1]}]
FP32, MIXED = Traind("fp32", "adamw"), Traind("bf16_mixed", "adamw")


def job_of(lora=False):
    cores = sorted(os.sched_getaffinity(0))
    return Job({"from": "model"}, Path("data"), 16, 1, 3, "cpu", cores, lora=lora)


def outcome(seconds=1, peak=100, losses=(3, 2, 1), rate=None):
    step = {"useful_flops_per_second": rate, "share_of_peak": 1, "phase_seconds": {"data": 0}}
    # The first step is slow, and must not count.
    return Outcome(list(losses), [99, seconds, seconds], peak, [step] * 3 if rate else [])


def contest(outcomes, processor=NEW, lora=False):
    probes = [{"fp32": {"a": fp32}, "bf16": {"a": 2e6}} for fp32 in (1e6, 5e5)]
    return Contest("gsm8k", job_of(lora), CONFIG, [STEP] * 3, outcomes, {}, processor, None, probes)


def test_a_processor_is_named_with_its_bf16_instructions():
    info = "cpu family\t: 25\nmodel\t\t: 17\nmodel name\t: Chip\nflags\t\t: avx2 {}\npower:\n"
    assert str(Processor.of(info.format("avx512_bf16 amx_bf16"))) == (
        "Chip (family 25, model 17), with AVX512-BF16 and AMX"
    )
    assert str(Processor.of(info.format("avx512f"))).endswith("with no bf16 instructions")


def test_the_processor_decides_the_precisions_unless_a_pattern_names_one():
    assert len(select_peers(None, "cpu", NEW)) == 18
    assert {peer.precision for peer in select_peers(None, "cpu", OLD)} == {"fp32"}
    assert default_precisions("cpu", OLD) == ["fp32", "bf16_mixed"]
    assert list(map(str, select_peers(["bf16-padded-eager", "varlen"], "cpu", OLD))) == [
        "bf16-padded-eager",
        "fp32-varlen-eager",
        "fp32-varlen-compiled",
    ]
    assert select_peers([], "cpu", NEW) == []
    with pytest.raises(ValueError, match="'paded' is none of"):
        select_peers(["bf16-paded"], "cpu", NEW)


def test_lora_leaves_out_the_gradients_of_frozen_weights():
    weights = 2 * (8 * 8 * 2 + 8 * 2 * 2 + 8 * 32 * 3)
    adapters = 2 * 16 * (16 * 2 + 10 * 2 + 40 * 3)
    forward = 2 * (5 * weights + 3 * 100 * 8)
    # Each of 15 pairs of tokens is in two products, in each of two layers.
    attention = 2 * 15 * 2 * 8 * 2
    assert useful_flops(CONFIG, [STEP], False) == 3 * (forward + attention)
    assert useful_flops(CONFIG, [STEP], True) == 2 * forward + 3 * (attention + 2 * 5 * adapters)


def test_the_headline_is_against_the_fastest_peer_of_any_precision(capsys):
    outcomes = {
        FP32: outcome(2, rate=1e5),
        MIXED: outcome(1, rate=4e6),
        Peer("fp32", "padded", "eager"): outcome(8, peak=200),
        Peer("bf16", "varlen", "compiled"): outcome(3, peak=400),
    }
    fp32, mixed, *_ = json.loads(json.dumps(contest(outcomes).figures()))["runs"]
    assert (mixed["times_fastest_peer"], mixed["share_of_its_memory"]) == (3, 0.25)
    assert (mixed["tokens_per_second"], mixed["times_fp32"]) == (5, 2)
    assert fp32["share"] == fp32["useful_flops_per_second"] / 1e6
    assert mixed["share"] == mixed["useful_flops_per_second"] / 4e6
    contest(outcomes).show()
    printed = capsys.readouterr().out
    assert "new, with AMX" in printed
    assert "3.00 times the fastest peer, in 25% of its memory" in printed


def test_without_bf16_instructions_every_share_is_of_the_fp32_rate():
    run = contest({MIXED: outcome(rate=1e5)}, OLD).figures_of(MIXED)
    assert run["share"] == run["useful_flops_per_second"] / 1e6


@pytest.mark.parametrize(
    "precision, lora, losses, agree",
    [
        ("fp32", False, (3, 2, 1.0005), True),
        ("fp32", False, (3, 2, 1.01), False),
        ("fp32", True, (3, 2, 1.01), True),
        ("fp32", True, (3.01, 2, 1), False),
        ("autocast", False, (3.01, 2, 1.01), True),
        ("autocast", False, (3, 3, 3), False),
        ("bf16", False, (3, 3, 3), True),
        ("bf16", False, (4, 2, 1), False),
        ("bf16", False, (3, math.nan, 1), False),
    ],
)
def test_losses_are_compared_as_closely_as_the_precision_allows(precision, lora, losses, agree):
    peer = Peer(precision, "padded", "eager")
    both = contest({FP32: outcome(rate=1), peer: outcome(losses=losses)}, lora=lora)
    assert both.figures_of(peer)["losses_agree"] == agree


def test_runs_with_master_weights_may_lag_behind_fp32_but_not_behind_each_other():
    lagging = (3.01, 2.5, 2)
    peers = [Peer("autocast", layout, "eager") for layout in ("padded", "varlen")]
    outcomes = {FP32: outcome(rate=1), MIXED: outcome(rate=1, losses=lagging)}
    outcomes |= {peers[0]: outcome(losses=lagging), peers[1]: outcome()}
    all_four = contest(outcomes)
    agree = [all_four.figures_of(one)["losses_agree"] for one in outcomes]
    assert agree == [True, True, True, False]
    wrong_start = contest({FP32: outcome(rate=1), MIXED: outcome(rate=1, losses=(4, 2, 1))})
    assert not wrong_start.figures_of(MIXED)["losses_agree"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_run_without_master_weights_is_not_held_to_one_that_comes_first(precision):
    ours, peer = Traind(precision, "adamw"), Peer(precision, "varlen", "eager")
    outcomes = {MIXED: outcome(rate=1, losses=(3, 2.5, 2)), ours: outcome(rate=1), peer: outcome()}
    assert all(contest(outcomes).figures_of(one)["losses_agree"] for one in outcomes)


def stand_in(tmp_path, ending):
    """A trainctl that reports three steps."""
    path = tmp_path / "trainctl"
    path.write_text(f"""#!{sys.executable}
import json, os, pathlib, subprocess, sys, time
assert json.load(open(sys.argv[2]))["trainer"]["train_steps"] > 3
rank = subprocess.Popen(["sleep", "600"], start_new_session=True)
pathlib.Path("{tmp_path}/pids").write_text(f"{{os.getpid()}} {{rank.pid}}")
os.mkdir(sys.argv[4])
line = json.dumps(dict(loss="NaN", step_seconds=1, peak_memory_bytes="7")) + "\\n"
metrics = pathlib.Path(sys.argv[4], "metrics.jsonl")
{ending}
""")
    path.chmod(0o755)
    return str(path)


def test_a_job_is_killed_before_it_can_save(tmp_path):
    trainctl = stand_in(tmp_path, "metrics.write_text(3 * line); time.sleep(600)")
    result = run_traind(trainctl, job_of(), FP32)
    assert (len(result.seconds), result.peak_bytes) == (3, 7)
    assert all(map(math.isnan, result.losses))
    pids = set(map(int, (tmp_path / "pids").read_text().split()))
    assert not pids & process_tree.living_processes().keys()


def test_a_job_that_ends_early_gives_its_error(tmp_path):
    trainctl = stand_in(tmp_path, "rank.kill(); metrics.write_text(line); sys.exit('no room')")
    with pytest.raises(RunError, match="no room"):
        run_traind(trainctl, job_of(), FP32)
