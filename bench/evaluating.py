"""Times `trainctl evaluate` against the forms of lm-evaluation-harness, and compares their results.

`make bench` runs it, with the path of trainctl and GSM8K. docs/evaluation.md has the method and the
figures. It fails if the two differ on any example in fp32.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness_peer
from harness_peer import Case, Row
from training_runs import fast_peer_environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A form is a precision and a batch size.
FORMS = {
    "sentences": ["fp32-16", "bf16-4", "bf16-16", "bf16-64"],
    "letters": ["fp32-4", "bf16-1", "bf16-4", "bf16-16"],
    "gsm8k": ["fp32-25", "bf16-13", "bf16-34", "bf16-50", "bf16-100"],
}


def be_peer(form: str, case: Case) -> tuple[float, list[Row]]:
    """Returns the seconds after the model is loaded, and the results."""
    precision, size = form.split("-")
    dtype = "bfloat16" if precision == "bf16" else "float32"
    peer = harness_peer.load_peer(MODEL, dtype, int(size))
    start = time.monotonic()
    results = harness_peer.run_peer(peer, case)
    return time.monotonic() - start, results


def time_peer(name: str, form: str) -> tuple[float, float, list[Row]]:
    command = [sys.executable, *sys.argv, "--be-peer", name, form]
    environment = os.environ | fast_peer_environment()
    start = time.monotonic()
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
    scoring, results = json.loads(done.stdout.splitlines()[-1])
    return time.monotonic() - start, scoring, results


def time_traind(trainctl: str, case: Case, precision: str) -> tuple[float, float, list[Row]]:
    start = time.monotonic()
    results = harness_peer.run_traind(trainctl, MODEL, case, precision)
    seconds = time.monotonic() - start
    return seconds, seconds, results


def compare(trainctl: str, name: str, case: Case, forms: list[str]) -> bool:
    """Prints the case's rows of the table. Returns false if the results in fp32 differ."""
    ours = {f"traind, `{p}`": time_traind(trainctl, case, p) for p in ("fp32", "bf16")}
    theirs = {f"harness, `{form}`": time_peer(name, form) for form in forms}
    whole = min(run[0] for run in theirs.values())
    scoring = min(run[1] for run in theirs.values())
    exact = ours["traind, `fp32`"][2]
    agrees = True
    for scorer, (seconds, loaded, results) in (ours | theirs).items():
        same = harness_peer.count_equal(exact, results, "correct")
        if case.metric == "choice":
            detail = f"{harness_peer.worst_error(exact, results):.1g}"
        else:
            detail = f"{harness_peer.count_equal(exact, results, 'answer')} texts"
        agrees &= same == len(exact) or "fp32" not in scorer
        print(
            f"| {name} | {scorer} | {seconds:.1f} | {seconds / whole:.2f} | {loaded:.1f} "
            f"| {loaded / scoring:.2f} | {sum(row['correct'] for row in results)} | {same} "
            f"| {detail} |",
            flush=True,
        )
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument("answers", type=Path, help="GSM8K, as JSON Lines")
    parser.add_argument("--cases", nargs="+", default=list(FORMS), choices=FORMS)
    parser.add_argument("--forms", nargs="+", help="such as bf16-16, for every case")
    parser.add_argument("--be-peer", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = harness_peer.gsm8k_cases(arguments.answers, Path(folder))
        if arguments.be_peer:
            name, form = arguments.be_peer
            print(json.dumps(be_peer(form, cases[name])))
            return
        print(
            "| Task | Scorer | Seconds | Time | Seconds without the harness's start | Time | Right "
            "| Verdicts equal to traind's in fp32 | Worst log-likelihood, or equal answers |"
        )
        print("|---" * 9 + "|")
        agreed = [
            compare(arguments.trainctl, name, cases[name], arguments.forms or FORMS[name])
            for name in arguments.cases
        ]
    sys.exit(0 if all(agreed) else "the results differ in fp32")


if __name__ == "__main__":
    main()
