"""Counts the cases that tools/test.sh ran, and fails if one skipped without being allowed to."""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
ALLOWED_SKIPS = "tests/allowed_skips.txt"


@dataclass(frozen=True)
class Case:
    name: str
    result: Literal["passed", "failed", "skipped"]
    skip_reason: str = ""


def googletest_cases(target: str, log: str, passed: bool) -> list[Case]:
    """Returns the cases in the log of one Bazel target. `passed` is Bazel's verdict on it."""
    cases = []
    # The reason is printed before the line that names the case.
    reason: str | None = None
    lines = log.splitlines()
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if line.endswith(": Skipped"):
            reason = following
        elif match := re.fullmatch(r"\[ +(OK|FAILED|SKIPPED) +\] ([^ ,]+).* \(\d+ ms\)", line):
            if match[1] == "SKIPPED":
                cases.append(Case(match[2], "skipped", reason or ""))
            else:
                cases.append(Case(match[2], "passed" if match[1] == "OK" else "failed"))
            reason = None
        elif match := re.fullmatch(r"\[ DISABLED \] (\S+)", line):
            cases.append(Case(match[1], "skipped", "it is disabled"))
    if not passed and all(case.result != "failed" for case in cases):
        # A crash, a timeout or a sanitizer's report fails no case by name.
        cases.append(Case(target, "failed"))
    # A skip during the global set-up leaves no case at all.
    return cases or [Case(target, "skipped", reason or "it ran no case")]


def bazel_cases(summary: str, logs: Path) -> Iterator[Case]:
    """Yields the cases of every target in the summary that `bazel test` printed."""
    for target, verdict in re.findall(r"^(//\S+) .*(PASSED|FAILED|TIMEOUT) in ", summary, re.M):
        log = logs / target.lstrip("/").replace(":", "/") / "test.log"
        yield from googletest_cases(target, log.read_text(errors="replace"), verdict == "PASSED")


def pytest_cases(report: str) -> Iterator[Case]:
    """Yields the cases in pytest's JUnit report. An expected failure counts as a skip."""
    for case in ElementTree.fromstring(report).iter("testcase"):
        name = f"{case.get('classname', '').rpartition('.')[2]}.py::{case.get('name')}"
        if case.find("failure") is not None or case.find("error") is not None:
            yield Case(name, "failed")
        elif (skip := case.find("skipped")) is not None:
            yield Case(name, "skipped", skip.get("message", ""))
        else:
            yield Case(name, "passed")


def is_allowed(case: Case, allowed_skips: str) -> bool:
    """Returns whether a line of the list has both the case's name and its reason."""
    lines = [line for line in allowed_skips.splitlines() if line and not line.startswith("#")]
    return any(
        fnmatchcase(case.name, pattern) and case.skip_reason == reason
        for pattern, reason in (line.split(maxsplit=1) for line in lines)
    )


def summarize(cases: list[Case], allowed_skips: str, runner_failed: bool) -> int:
    """Prints the skips and the counts, and returns the number of failures."""
    passed = sum(case.result == "passed" for case in cases)
    failed = sum(case.result == "failed" for case in cases)
    skipped = 0
    for case in cases:
        if case.result != "skipped":
            continue
        if is_allowed(case, allowed_skips):
            print(f"Skipped {case.name}: {case.skip_reason}")
            skipped += 1
        else:
            print(f"{ALLOWED_SKIPS} does not let {case.name} skip for: {case.skip_reason}")
            failed += 1
    # A broken build fails no case by name.
    failed = max(failed, int(runner_failed))
    print(f"{passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else ""))
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bazel", type=Path, help="a file with the output of `bazel test`")
    parser.add_argument("--pytest", type=Path, help="pytest's JUnit report")
    parser.add_argument("--status", type=int, default=0, help="not 0 if either runner failed")
    arguments = parser.parse_args()
    cases: list[Case] = []
    if arguments.bazel:
        cases += bazel_cases(arguments.bazel.read_text(), ROOT / "bazel-testlogs")
    if arguments.pytest:
        cases += pytest_cases(arguments.pytest.read_text())
    return int(summarize(cases, (ROOT / ALLOWED_SKIPS).read_text(), arguments.status != 0) > 0)


if __name__ == "__main__":
    sys.exit(main())
