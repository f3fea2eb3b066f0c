"""The bundle's scripts, as they are packed, with stand-ins for the binaries and for PyTorch."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import process_tree
import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
GIB = 1 << 30
# A process that is stuck in a driver cannot be made, so SIGKILL is kept from those that ask.
SITECUSTOMIZE = """
import os
kill = os.kill
def spare(pid, number):
    with open(os.environ["STAND_IN"] + "/unkillable") as file:
        if str(pid) not in file.read().split():
            kill(pid, number)
os.kill = spare
"""


class Bundle:
    def __init__(self, folder):
        self.folder, self.state, self.site = folder / "bundle", folder / "state", folder / "site"
        subprocess.run([ROOT / "tools/gpu_bundle/copy_scripts.sh", self.folder, "2.0"], check=True)
        for path in (self.folder / "bin", self.state / "tmp", self.site / "torch"):
            path.mkdir(parents=True)
        self.program = f"#!{sys.executable} -S\n{(HERE / 'stand_in_program.py').read_text()}"
        for name in ("trainctl", "gpu_test", "passes_test"):
            (self.folder / "bin" / name).write_text(self.program)
            (self.folder / "bin" / name).chmod(0o755)
        shutil.copy(HERE / "stand_in_torch.py", self.site / "torch/__init__.py")
        (self.site / "torch-2.0.dist-info").mkdir()
        (self.site / "torch-2.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.0+cu130\n")
        (self.site / "sitecustomize.py").write_text(SITECUSTOMIZE)
        for name in ("calls", "pids", "unkillable", "seen"):
            (self.state / name).touch()
        (self.state / "used").write_text(f"{GIB}\n")

    def start(self, *arguments, faults=None, gpus=1):
        (self.state / "faults").write_text(json.dumps(faults or {}))
        env = {"PYTHONPATH": self.site, "STAND_IN": self.state, "STAND_IN_GPUS": str(gpus)}
        return subprocess.Popen(
            [sys.executable, self.folder / "check.py", *arguments],
            env=os.environ | env | {"TMPDIR": self.state / "tmp"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, process):
        """Reads to the end of the pipe, so it also fails if a program was left holding that."""
        try:
            self.output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
        self.results = {
            name: word for word, name in re.findall(r"^(ok|FAILED) +(\S+):", self.output, re.M)
        }
        self.failed = [name for name, word in self.results.items() if word == "FAILED"]
        assert re.search(r"\n\d+ passed, \d+ failed, \d+ not run\n$", self.output), self.output
        assert not self.living("pids")
        return process.returncode

    def run(self, *arguments, **keys):
        return self.finish(self.start(*arguments, **keys))

    def lines(self, name):
        return (self.state / name).read_text().splitlines()

    def living(self, name):
        return set(map(int, self.lines(name))) & process_tree.living_processes().keys()


@pytest.fixture
def bundle(tmp_path):
    made = Bundle(tmp_path)
    yield made
    process_tree.kill(made.living("pids") | made.living("unkillable"))


def test_the_plain_run_starts_with_the_doctor_and_ends_with_managed_memory(bundle):
    assert bundle.run() == 0, bundle.output
    calls = bundle.lines("calls")
    assert calls[0] == "trainctl doctor"
    # The very last job is the reference for the one before it.
    on_gpu = ["paged_" in call for call in calls[:-1] if "device: cuda" in call]
    assert on_gpu == sorted(on_gpu) and 0 < sum(on_gpu) < len(on_gpu)
    assert not any("device: cpu, ranks: 2" in call for call in calls)
    assert {"plan", "resume/fp32", "out_of_memory", "gloo/llama"} <= bundle.results.keys()
    assert list((bundle.state / "tmp").iterdir()) == []
    # Of the free memory, it leaves the plan's 10 less two fifths of the 5 for activations.
    assert int(*bundle.lines("filled")) == (80 - 1 - 8) * GIB


@pytest.mark.parametrize("part, gpus", [("cpu", 1), ("checks", 0)])
def test_the_cpu_half_runs_on_request_or_without_a_gpu(bundle, part, gpus):
    assert bundle.run(part, "--only", "*/llama", "resume/fp32", gpus=gpus) == 0, bundle.output
    assert "cpu/llama" in bundle.results
    assert not any("cuda" in call for call in bundle.lines("calls"))


def test_only_refuses_a_name_that_no_check_has(bundle):
    assert bundle.run("--only", "doctor", "docter") == 1
    assert "no check is named docter" in bundle.output


def test_another_torch_is_refused(bundle):
    (bundle.folder / "torch_version").write_text("3.0\n")
    assert bundle.run() == 1
    assert "needs torch 3.0, not 2.0+cu130" in bundle.output


@pytest.mark.parametrize(
    "check, text, fault, message",
    [
        ("nccl/llama", "cuda", "NaN", "a loss is not finite"),
        ("nccl/llama", "cpu", "NaN", "a loss is not finite"),
        ("nccl/llama", "cuda", "Infinity", "a loss is not finite"),
        ("nccl/llama", "cuda", "not JSON", "JSONDecodeError"),
        ("nccl/llama", "cuda", "other losses", "off by 1.0e+00"),
        ("doctor", "doctor", "crash", "it broke"),
        ("kernels", "gpu_test", "skip", "not every test ran"),
        ("plan", "trainctl run", "much memory", "planned 10.00 GiB, and the driver saw 11.00 GiB"),
        ("plan", "trainctl run", "little memory", "the driver saw 1.00 GiB"),
        ("resume/fp32", "every_steps", "afresh", "did not go on from its checkpoint of step 20"),
        ("resume/fp32", "every_steps", "forgetful", "off by 1.0e+00"),
        ("resume/fp32", "every_steps", "crash", "ended too early"),
        ("out_of_memory", "trainctl run", "no restart", "did not run out of memory"),
    ],
)
def test_a_fault_fails_its_check_and_the_run_goes_on(bundle, check, text, fault, message):
    logs = bundle.state / "logs"
    # The jobs of gloo/gpt2 get no fault.
    faults = {"n_embd: 128": None, text: fault}
    flags = ["--logs", logs, "--only", check, "gloo/gpt2"]
    assert bundle.run(*flags, faults=faults) == 1
    assert (bundle.failed, bundle.results["gloo/gpt2"]) == ([check], "ok")
    assert message in bundle.output
    assert message in (logs / f"{check.replace('/', '-')}.txt").read_text()


def test_a_program_that_ignores_sigterm_costs_only_its_own_check(bundle):
    flags = ["--timeout=3", "--only", "kernels", "gradients"]
    assert bundle.run(*flags, faults={"gpu_test": "hang"}) == 1
    assert (bundle.failed, bundle.results["gradients"]) == (["kernels"], "ok")
    assert "gpu_test did not end in 3 s" in bundle.output


def test_a_reference_job_hangs_only_once(bundle):
    assert bundle.run("--timeout=3", "--only", "*/llama", faults={"device: cpu": "hang"}) == 1
    assert bundle.failed == ["nccl/llama", "gloo/llama"]
    assert len(bundle.lines("pids")) == 1


def test_a_grandchild_that_keeps_the_output_open_is_killed(bundle):
    assert bundle.run("--only", "doctor", "kernels", faults={"": "daemon"}) == 0
    assert len(set(bundle.lines("pids"))) == 2


@pytest.mark.parametrize(
    "faults, check",
    [
        ({"import torch": "hang"}, "driver"),
        ({"device_count": "hang"}, "driver"),
        ({"doctor": "hang"}, "doctor"),
        ({"doctor": "unkillable"}, "doctor"),
        # The bundle's own process hangs, in reading the metrics.
        ({"trainctl run": "unreadable"}, "nccl/llama"),
    ],
)
def test_the_deadline_ends_any_hang_with_a_summary(bundle, faults, check):
    assert bundle.run("--deadline=6", "--timeout=600", faults=faults) == 1
    summary = bundle.output.split("Summary")[1]
    assert re.search(f"FAILED  {check}: .*still running when the whole run had to end", summary)
    assert re.search("--only .* nccl/paged_large\n", summary)
    for pid in bundle.lines("unkillable"):
        assert f"outlived SIGKILL: {pid}\n" in summary


def test_the_checks_of_one_gpu_run_after_a_driver_query_that_hangs(bundle):
    assert bundle.run("--timeout=3", "--only", "doctor", faults={"device_count": "hang"}) == 1
    assert (bundle.failed, bundle.results["doctor"]) == (["driver"], "ok")


def test_sigterm_ends_the_run_with_a_summary(bundle):
    process = bundle.start("--timeout=600", faults={"doctor": "hang"})
    while not bundle.lines("pids") and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert bundle.finish(process) == 1
    assert bundle.failed == ["doctor"]


def test_the_training_part_is_one_workload_and_one_peer(bundle):
    # The packed benchmark reads its flags, and prints what it would run.
    script = bundle.folder / "bench/training.py"
    script.rename(script.with_name("packed.py"))
    script.write_text(
        "import packed\n"
        "a = packed.parse_arguments(packed.Processor('', ()))\n"
        "print('Runs', *a.workloads, *a.methods, *a.precisions, *a.optimizers, *a.peers)\n"
    )
    assert bundle.run("training") == 0
    assert "Runs gsm8k full bf16_mixed adamw_8bit bf16-varlen-compiled\n" in bundle.output
    assert bundle.run("training", "--workloads", "text", "--peers", "autocast-padded-eager") == 0
    assert "Runs text full bf16_mixed adamw_8bit autocast-padded-eager\n" in bundle.output


def test_the_largest_bundle_fits_a_transfer_with_the_tree_and_the_data():
    script = (ROOT / "tools/gpu_bundle/make_bundle.sh").read_text()
    cap = int(re.search(r"max_bytes=\$\(\((\d+) << 20", script)[1]) << 20
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    tree = sum((ROOT / name).stat().st_size for name in names if (ROOT / name).is_file())
    # GSM8K, the novel and GPT-2's tokenizer take under 6 MiB.
    assert cap + tree + (6 << 20) <= 64 << 20
