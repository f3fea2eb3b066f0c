"""Jobs that meet random kills, power losses and disk faults end as unbroken ones do.

An unbroken round records every call on the disk. Each later round draws its faults from those
calls, so a rare one, such as the rename of the model, is hit as often as a common one. The seed
fixes the faults that are drawn. Which of them fire also depends on how the processes interleave.
TRAIND_FAULTS is the least number that must fire, and TRAIND_FAULT_SEED is the seed.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import time

import grpc
import yaml
from faulty_disk import ALWAYS, Disk, Service, files_in
from harness import DATA, ROOT, eventually, protos, write_spec

LONG = bool(os.environ.get("TRAIND_TEST_LONG"))
FAULTS = int(os.environ.get("TRAIND_FAULTS", 1000 if LONG else 30))
SEED = int(os.environ.get("TRAIND_FAULT_SEED", 1))

UNREADABLE, UNWRITABLE = ["EIO", "ESTALE"], ["EIO", "ENOSPC"]
EFFECTS = {
    **dict.fromkeys(["open", "stat", "list", "read", "remove"], UNREADABLE),
    **dict.fromkeys(["create", "sync", "rename", "link", "mkdir"], UNWRITABLE),
    "write": [*UNWRITABLE, "short", "torn"],
    "map": ["EIO", "bus"],
}
CHANGES = ["create", "write", "sync", "rename", "link", "mkdir", "remove"]
VARYING = re.compile(r"_seconds$|^share_of_peak$|^useful_flops|^peak_memory|^restarts$|^job_id$")
Job = protos("job").Job


def outcome(folder):
    """What must be the same in any two runs of a job."""
    files = files_in(folder)
    lines = [files["summary.json"], *files["metrics.jsonl"].splitlines()]
    values = [
        {key: value for key, value in json.loads(line).items() if not VARYING.search(key)}
        for line in lines
    ]
    results = [files_in(folder / name) for name in ("model", "adapter")]
    # A download names its own copies of the inputs, so a path counts by what it holds.
    spec = yaml.safe_load(files["spec.yaml"])
    for source in [*spec["data"]["train"], *spec["replay"]["sources"]]:
        source["path"] = (folder / source["path"]).read_bytes()
    if "from" in spec["model"]:
        spec["model"]["from"] = (folder / spec["model"]["from"] / "model.safetensors").read_bytes()
    return values, spec, results


class Round:
    """One job and the commands that fetch its result, on a new disk.

    `calls` has the unbroken round's calls for each phase. Without `chance`, this is that round.
    """

    def __init__(self, disk, ranks, calls, chance=None):
        self.disk, self.calls, self.chance = disk, calls, chance
        self.service = Service(disk, slots=ranks)
        self.served = False
        for name in ("orders.jsonl", "prose.txt"):
            shutil.copy(DATA / name, disk.root)
        paging = {"optimizer": {"type": "paged_adamw_8bit"}, "paging": {"resident_limit": "64KiB"}}
        self.spec = write_spec(
            disk.root,
            steps=12,
            ranks=ranks,
            data={"max_seq_len": 256},
            model={"dropout": 0.1},
            trainer=paging,
            checkpoint={"every_steps": 3, "keep": 2},
            max_restarts=10_000,
        )
        spec = json.loads(self.spec.read_text().replace(str(DATA), str(disk.root)))
        if ranks == 1:
            # This job also reads a model, and keeps its best checkpoint.
            shutil.copytree(ROOT / "tests/cases/testdata/_models/base", disk.root / "base")
            spec["model"] = {"from": str(disk.root / "base"), "lora": {"merge": True}}
            spec["eval"] = {"every_steps": 2, "keep_best": True}
            spec["trainer"]["learning_rate"] = 0.3
        self.spec.write_text(json.dumps(spec))
        disk.settle()

    def through_a_coordinator(self):
        self.served = True
        with self.phase("serve", 24):
            job = self.repeat("submit", self.spec, "--request-id", "once").strip()
            output = self.disk.root / self.supervise(job).output_dir
            self.repeat("wait", job)
        self.expect_on_disk(output)
        copy = self.disk.root / "downloads/job"
        with self.phase("download", 6):
            self.repeat("download", job, copy)
        self.expect_on_disk(copy)
        assert outcome(copy) == outcome(output)
        # The store must also have kept all that it acknowledged.
        self.disk.lose_power()
        self.tend()
        assert self.service.get(job)["state"] == "SUCCEEDED"
        stored = self.service("metrics", job, "-o", "json").stdout.splitlines()
        written = (output / "metrics.jsonl").read_text().splitlines()
        assert list(map(json.loads, stored)) == list(map(json.loads, written))
        return outcome(output)

    def alone(self):
        output, export = self.disk.root / "runs/job", self.disk.root / "exports/model"
        with self.phase("run", 10):
            self.repeat("run", self.spec, "--output-dir", output, "--set", "max_restarts=0")
        self.expect_on_disk(output)
        with self.phase("export", 4):
            self.repeat("export", output, "--out", export, "--format", "hf", "--overwrite")
        self.expect_on_disk(export)
        # The card has the job's id and its time.
        return outcome(output), files_in(export) | {"README.md": None}

    @contextlib.contextmanager
    def phase(self, name, faults):
        before = len(self.disk.fired())
        if not self.chance:
            self.disk.fail(" ".join(EFFECTS), "none", times=ALWAYS)
        for _ in range(faults if self.chance else 0):
            self.draw_fault(self.calls[name])
        yield
        self.disk.heal()
        self.tend()
        if not self.chance:
            self.calls[name] = collections.Counter(
                (call.program, call.call, self.pattern_of(call.path))
                for call in self.disk.fired()[before:]
            )

    def pattern_of(self, path):
        name = path.removeprefix(str(self.disk.root)).lstrip("/")
        return re.sub(r"(?<=scratch-).*|[0-9a-f]{12,}|[0-9]+| .*", "*", name)

    def draw_fault(self, calls):
        ending = self.chance.choice(["kill", "off", None, None])
        kinds = [kind for kind in sorted(calls) if kind[2] and (kind[1] in CHANGES or not ending)]
        # Otherwise the store, with its few files, would hardly be hit.
        if self.chance.random() < 0.2:
            kinds = [kind for kind in kinds if "sqlite" in kind[2]] or kinds
        # Each sort of call is as likely as any other, however many files it is made on.
        call = self.chance.choice(sorted({kind[1] for kind in kinds}))
        kinds = [kind for kind in kinds if kind[1] == call]
        program, call, pattern = kind = self.chance.choice(kinds)
        # Some faults wait for the same call of a later attempt.
        skip = self.chance.randrange(calls[kind] * self.chance.choice([1, 1, 3]))
        effect = ending or self.chance.choice(EFFECTS[call])
        self.disk.fail(call, effect, pattern, program, skip)

    def tend(self):
        """Brings back the power and the coordinator."""
        while True:
            if self.disk.is_off():
                # Half of the power losses leave nothing that was not synced.
                self.disk.lose_power(self.chance.choice([None, self.chance]))
            before = len(self.disk.fired())
            if not self.served or self.service.start():
                return
            assert self.disk.is_off() or len(self.disk.fired()) > before, self.service.tail()

    def repeat(self, *arguments):
        """Runs trainctl until it exits with 0, and returns what it printed."""
        if self.served:
            arguments = ("--config", self.service.config, "--retry-for", "0s", *arguments)
        start = len(self.disk.fired())
        for failures in itertools.count(1):
            self.tend()
            out, err = self.disk.control / "out", self.disk.control / "err"
            with open(out, "w") as stdout, open(err, "w") as stderr:
                command = self.disk.start("trainctl", *arguments, stdout=stdout, stderr=stderr)
            while command.poll() is None and not self.disk.is_off():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    command.wait(0.02)
            if command.poll() == 0:
                return out.read_text()
            if not self.served or self.disk.is_off():
                self.disk.kill_all()
            command.wait()
            # Each failure needs a fault of its own.
            assert failures <= len(self.disk.fired()) - start, err.read_text()

    def supervise(self, job):
        """Returns the job once it has succeeded."""
        saved = 0

        def succeeded():
            nonlocal saved
            self.tend()
            try:
                now = self.service.call("GetJob", id=job)
                assert now.checkpoint_step >= saved, "a checkpoint that was reported is lost"
                saved = now.checkpoint_step
                # After any other fault the job goes on by itself. This also ends its back-off.
                assert now.state != Job.FAILED or "No space left" in now.message, now.message
                if now.state in (Job.FAILED, Job.QUEUED):
                    self.service.call("ResumeJob", id=job)
                return now.state == Job.SUCCEEDED and now
            except grpc.RpcError as error:
                assert error.code() != grpc.StatusCode.NOT_FOUND, "the job is lost"
                return False

        return eventually(succeeded, self.service.tail, seconds=1200)

    def expect_on_disk(self, folder):
        """A power loss at this moment would leave the folder as it is."""
        left = files_in(self.disk.survivors() / folder.relative_to(self.disk.root))
        for name, contents in files_in(folder).items():
            assert "damaged" not in name
            # These are side outputs, which a fault may cut short.
            if not name.startswith(("logs/", "tensorboard/")):
                assert left.get(name) == contents, name


def test_jobs_end_with_the_bytes_of_unbroken_ones(tmp_path):
    def play(way, ranks, chance=None):
        # All rounds have the same paths.
        shutil.rmtree(tmp_path / "disk", ignore_errors=True)
        with Disk(tmp_path / "disk") as disk:
            return way(Round(disk, ranks, calls[ranks], chance)), disk.fired()

    started = time.monotonic()
    calls, unbroken = collections.defaultdict(dict), {}
    fired = collections.Counter()
    served, alone = Round.through_a_coordinator, Round.alone
    kinds = itertools.cycle([(served, 2), (alone, 1), (served, 1), (alone, 2)])
    for number, kind in enumerate(kinds):
        if fired.total() >= FAULTS and number >= 2:
            break
        if kind not in unbroken:
            unbroken[kind], _ = play(*kind)
        result, faults = play(*kind, random.Random(f"{SEED} {number}"))
        assert result == unbroken[kind], f"round {number}"
        fired.update((fault.effect, fault.call, fault.program) for fault in faults)
        print(f"round {number}: {fired.total()} faults in {time.monotonic() - started:.0f} s")
    for column in range(3):
        totals = collections.Counter(key[column] for key in fired.elements())
        print(dict(totals.most_common()))
    assert {"kill", "off", "EIO"} <= {effect for effect, _, _ in fired}
