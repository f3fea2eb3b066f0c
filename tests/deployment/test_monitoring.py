"""TensorBoard's events, Prometheus' metrics, and `trainctl metrics`."""

import csv
import json
import os
import signal
from pathlib import Path

import pytest
from harness import BIN, DATA, ENDLESS, run, system_tool
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

AWKWARD = 'a "b", \\c.d'


def read_steps(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def read_events(folder):
    events = EventAccumulator(
        str(Path(folder) / "tensorboard"),
        size_guidance={"tensors": 0},
        tensor_size_guidance={"scalars": 0},
    )
    events.Reload()
    return {
        tag: [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }


def close_to(points):
    return [(step, pytest.approx(value, rel=1e-6)) for step, value in points]


def test_tensorboard_reads_each_step_once_after_a_restart(coordinator):
    job = coordinator.submit(600, eval={"every_steps": 200}, checkpoint={"every_steps": 250})
    os.kill(coordinator.beyond(job, 270)["ranks"][0]["pid"], signal.SIGKILL)
    done = coordinator.succeeded(job)
    assert done["restarts"] == 1
    steps, events = read_steps(done["output_dir"]), read_events(done["output_dir"])
    for name in ["loss", "learning_rate", "grad_norm", "step_seconds"]:
        assert events[f"train/{name}"] == close_to((step["step"], step[name]) for step in steps)
    held_out = [(step["step"], step["eval"]["prose"]["loss"]) for step in steps if step["eval"]]
    assert events["eval/prose/loss"] == close_to(
        [(0, done["summary"]["eval"]["prose"]["before"]), *held_out]
    )


def test_a_download_has_the_events_with_the_losses_before_and_after(coordinator, tmp_path):
    job = coordinator.submit(3)
    losses = coordinator.succeeded(job)["summary"]["eval"]["orders"]
    coordinator("download", job, tmp_path / "out")
    assert read_events(tmp_path / "out")["eval/orders/loss"] == close_to(
        [(0, losses["before"]), (3, losses["after"])]
    )


def test_promtool_accepts_the_metrics_of_running_jobs(coordinator):
    coordinator.succeeded(coordinator.submit(3))
    job = coordinator.submit(ENDLESS, 2, name=AWKWARD, eval={"every_steps": 5})
    coordinator.submit(3)
    step = coordinator.beyond(job, 5)["step"]
    text = coordinator.fetch("metrics")[1]
    values = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    assert [
        values[f"traind_{name}"] for name in ["slots", "slots_used", "jobs_active", "jobs_queued"]
    ] == list("2211")
    assert values['traind_attempts_ended_total{state="SUCCEEDED"}'] == "1"
    assert int(values[f'traind_job_step{{job_id="{job}"}}']) >= step
    assert float(values[f'traind_job_held_out_loss{{job_id="{job}",set="prose"}}']) > 0
    documented = (DATA.parents[1] / "docs/monitoring.md").read_text()
    assert [
        name
        for name in {key.split("{")[0] for key in values}
        if f"`{name.removeprefix('traind_')}`" not in documented
    ] == []
    coordinator("cancel", job)
    assert job not in coordinator.fetch("metrics")[1]
    run(system_tool("promtool"), "check", "metrics", input=text)


def test_metrics_as_csv_and_as_a_plot_of_a_job_and_of_its_folder(coordinator):
    source = {"path": str(DATA / "orders.jsonl"), "name": AWKWARD, "eval_fraction": 0.02}
    job = coordinator.submit(20, eval={"every_steps": 10}, data={"train": [source]})
    folder = coordinator.succeeded(job)["output_dir"]
    steps = read_steps(folder)
    rows = list(csv.DictReader(coordinator("metrics", job, "-o", "csv").stdout.splitlines()))
    assert [(row["step"], float(row["loss"])) for row in rows] == [
        (str(step["step"]), step["loss"]) for step in steps
    ]
    assert [row[f"eval.{AWKWARD}.loss"] for row in rows[8:10]] == [
        "",
        str(steps[9]["eval"][AWKWARD]["loss"]),
    ]

    plot = coordinator("metrics", job, "--plot", "--field", "step").stdout.splitlines()
    blank = "\u2800"
    top, bottom = plot[1].split("┤")[1], plot[-2].split("┤")[1]
    assert (top[0], bottom[-1]) == (blank, blank) and blank not in (top[-1], bottom[0])
    assert plot[1].split()[0] == "20" and plot[-1].split() == ["step", "1", "20"]

    for flags in [[], ["-o", "csv"], ["--plot"], ["--points", "7"]]:
        assert (
            run(BIN / "trainctl", "metrics", folder, *flags).stdout
            == coordinator("metrics", job, *flags).stdout
        )
    for arguments, error in [
        (["metrics", job, "--plot", "--field", "los"], "did you mean 'loss'"),
        (["metrics", job, "--plot", "-o", "json"], "--plot"),
        (["list", "-o", "csv"], "only `metrics`"),
    ]:
        result = coordinator(*arguments, check=False)
        assert result.returncode == 2 and error in result.stderr
