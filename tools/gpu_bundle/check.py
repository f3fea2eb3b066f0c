#!/usr/bin/env python3
"""Checks traind on a GPU host that has PyTorch and no network.

Each part ends with a summary before the deadline, whatever hangs. Further flags of `training` and
`optimizers` go to bench/training.py and bench/optimizers.py. Exits with 0 if every check ran and
passed.
"""

import argparse
import fnmatch
import os
import shutil
import signal
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import checks
from programs import Supervisor
from report import Report

# The end of the run is kept for what is slow to stop, for cleaning up, and for the summary.
MOST_SECONDS_TO_END = 16


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "part",
        nargs="?",
        default="checks",
        choices=["checks", "cpu", "training", "optimizers"],
        help="`checks` are those of the GPU, or without one the same as `cpu`",
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="of checks; * matches any text")
    parser.add_argument("--deadline", type=positive, default=570, help="seconds for the whole run")
    parser.add_argument("--timeout", type=positive, default=60, help="seconds for each program")
    parser.add_argument("--logs", type=Path, help="a folder for the whole text of each failure")
    parser.add_argument("--data", type=Path, help="the folder of the public data sets")
    arguments, flags = parser.parse_known_args()
    if flags and arguments.part not in ("training", "optimizers"):
        parser.error(f"unknown arguments: {flags}")
    if arguments.data and arguments.part != "training":
        parser.error("--data is for the part `training`")
    arguments.flags = flags
    return arguments


def choose_checks(
    arguments: argparse.Namespace, supervisor: Supervisor, gpus: int
) -> checks.Checks:
    if arguments.part == "training":
        timing = partial(checks.time_training, supervisor, gpus > 0, arguments.data)
        return {"training": partial(timing, arguments.flags)}
    if arguments.part == "optimizers":
        return {
            "optimizers": partial(checks.time_optimizers, supervisor, gpus > 0, arguments.flags)
        }
    return checks.gpu_checks(supervisor, gpus) if gpus else checks.cpu_checks(supervisor)


def run_checks(arguments: argparse.Namespace, supervisor: Supervisor, report: Report) -> None:
    if not report.attempt("torch", checks.find_torch):
        return
    # If the query fails, the checks of one GPU may show why.
    gpus = 0 if arguments.part == "cpu" else 1

    def count_gpus() -> str:
        nonlocal gpus
        names = checks.find_gpus(supervisor)
        gpus = len(names)
        return ", ".join(names) or "no GPU, so everything runs on the CPU"

    if gpus:
        report.attempt("driver", count_gpus)
    chosen = choose_checks(arguments, supervisor, gpus)
    patterns = arguments.only or ["*"]
    for pattern in patterns:
        if not fnmatch.filter(chosen, pattern):
            report.fail("--only", f"no check is named {pattern}\nThere are: {' '.join(chosen)}")
            return
    report.waiting = [name for name in chosen if any(fnmatch.fnmatch(name, p) for p in patterns)]
    while report.waiting and not supervisor.expired():
        name = report.waiting.pop(0)
        report.attempt(name, chosen[name])
        supervisor.kill_all()


def main() -> None:
    start = time.monotonic()
    arguments = parse_arguments()
    # A quarter each for the last check to give up and for cleaning up. The rest is to spare.
    quarter = min(MOST_SECONDS_TO_END, arguments.deadline / 4) / 4
    supervisor = Supervisor(
        deadline=start + arguments.deadline - 4 * quarter,
        seconds=arguments.timeout,
        least_seconds_to_die=quarter / 2,
    )

    def end_early(*_: object) -> None:
        supervisor.deadline = min(supervisor.deadline, time.monotonic())

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, end_early)
    if arguments.logs:
        arguments.logs.mkdir(parents=True, exist_ok=True)
    report = Report(arguments.logs)
    folder = tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp()
    if arguments.part != "training":
        # The training part keeps the user's cache, for what torch.compile has made.
        os.environ["XDG_CACHE_HOME"] = folder
    os.environ.pop("TRAIND_CONFIG", None)

    def clean_up() -> None:
        supervisor.kill_all()
        shutil.rmtree(folder, ignore_errors=True)

    # This thread only watches the clock, because even reading a file can hang.
    worker = threading.Thread(target=run_checks, args=(arguments, supervisor, report), daemon=True)
    worker.start()
    while worker.is_alive() and time.monotonic() < supervisor.deadline + quarter:
        worker.join(0.05)
    cleaner = threading.Thread(target=clean_up, daemon=True)
    cleaner.start()
    cleaner.join(quarter)
    passed = report.summarize(time.monotonic() - start, set(supervisor.stuck))
    # An ordinary exit would run finalizers, which touch what has hung.
    os._exit(0 if passed else 1)


if __name__ == "__main__":
    main()
