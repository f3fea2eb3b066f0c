"""Prints each check's result as it comes, and the summary."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from programs import CheckError

# Of a failure's details. Whoever runs the bundle may see only the end of its output.
MOST_CHARACTERS = 2000


@dataclass
class Report:
    # A folder for the whole text of each failure.
    logs: Path | None
    passed: list[str] = field(default_factory=list)
    # The first line of each failure.
    failed: dict[str, str] = field(default_factory=dict)
    running: str | None = None
    waiting: list[str] = field(default_factory=list)

    def attempt(self, name: str, check: Callable[[], str]) -> bool:
        """Whatever the check raises is its failure, and does not end the run."""
        self.running = name
        try:
            print(f"ok      {name}: {check()}", flush=True)
            self.passed.append(name)
        except CheckError as error:
            self.fail(name, str(error))
        except Exception as error:
            self.fail(name, f"{type(error).__name__}: {error}\n{traceback.format_exc()}")
        self.running = None
        return name in self.passed

    def fail(self, name: str, text: str) -> None:
        cause, _, details = text.strip().partition("\n")
        self.failed[name] = cause
        print(f"FAILED  {name}: {cause}\n{details[-MOST_CHARACTERS:]}".rstrip(), flush=True)
        if self.logs is not None:
            (self.logs / f"{name.replace('/', '-')}.txt").write_text(text)

    def summarize(self, seconds: float, stuck: set[int]) -> bool:
        """Returns whether every check ran and passed. A check may still be running."""
        failed = dict(self.failed)
        if self.running is not None:
            failed.setdefault(self.running, "was still running when the whole run had to end")
        lines = [f"\nSummary, after {seconds:.0f} s"]
        lines += [f"FAILED  {name}: {cause[:200]}" for name, cause in failed.items()]
        if self.waiting:
            lines.append(f"Not run; to go on, add: --only {' '.join(self.waiting)}")
        if stuck:
            lines.append(f"These processes outlived SIGKILL: {' '.join(map(str, sorted(stuck)))}")
        lines.append(
            f"{len(self.passed)} passed, {len(failed)} failed, {len(self.waiting)} not run"
        )
        print("\n".join(lines), flush=True)
        return bool(self.passed) and not (failed or self.waiting or stuck)
