"""What write_fixtures.py and the tests share: the fixtures' home, and a tour of the commands.

The script takes the tour with the released build and records what it saw. The tests take the same
tour with the present build, and compare.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import eventually, run

TESTDATA = Path(__file__).resolve().parent / "testdata"
# Stores and manifests name their files by absolute path, so the fixtures work only where they were
# written. Editing the paths would make them something that the release never wrote.
HOME = Path("/tmp/traind-75bd84b")
STATE, DATA, SPECS, OUTPUTS = HOME / "state", HOME / "data", HOME / "specs", HOME / "outputs"
# These jobs have an output folder each, with a checkpoint after half of their steps.
FINISHED_JOBS = ["full", "lora", "replay"]
# These jobs start from those output folders.
LATER_JOBS = ["after-lora", "after-replay"]


@contextlib.contextmanager
def empty_home() -> Iterator[None]:
    """Reserves HOME for this process, and removes it afterwards."""
    with HOME.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if HOME.exists():
            shutil.rmtree(HOME)
        HOME.mkdir(mode=0o700)
        try:
            yield
        finally:
            shutil.rmtree(HOME)


def restore_home() -> None:
    """Copies the fixtures to HOME, with the hard links between uploads that git does not keep."""
    shutil.copytree(TESTDATA / "home", HOME, dirs_exist_ok=True)
    uploads = STATE / "uploads/admin"
    for path in [path for path in (uploads / "trees").rglob("*") if path.is_file()]:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        path.unlink()
        path.hardlink_to(uploads / "blobs" / digest)


def json_lines(text: str) -> list[Any]:
    return [json.loads(line) for line in text.splitlines()]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each scalar of a JSON value with its dotted path. List indices are part of that."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def json_fields(documents: list[Any]) -> list[str]:
    """Returns the fields that have a value in any of the documents, each with its JSON type."""
    types = {bool: "boolean", int: "number", float: "number", str: "string"}
    return sorted(
        {
            re.sub(r"\.\d+(?=\.|$)", "[]", path) + ": " + types[type(value)]
            for document in documents
            for path, value in leaves(document)
            if value is not None
        }
    )


def proto_names(files: Any) -> list[str]:
    """Returns a line for each RPC, field and enum value of some FileDescriptorProtos."""

    def of_enums(scope: str, enums: Any) -> Iterator[str]:
        for enum in enums:
            yield from (f"{scope}.{enum.name}.{v.name} = {v.number}" for v in enum.value)

    def of_messages(scope: str, messages: Any) -> Iterator[str]:
        for message in messages:
            name = f"{scope}.{message.name}"
            for field in message.field:
                kind = field.type_name or field.Type.Name(field.type)
                label = "repeated " * (field.label == field.LABEL_REPEATED)
                label += "optional " * field.proto3_optional
                yield f"{name}.{field.name} = {field.number}: {label}{kind}"
            yield from of_enums(name, message.enum_type)
            yield from of_messages(name, message.nested_type)

    names: list[str] = []
    for file in (file for file in files if file.package.startswith("traind.")):
        names += [*of_enums(file.package, file.enum_type)]
        names += [*of_messages(file.package, file.message_type)]
        names += [
            f"/{file.package}.{service.name}/{rpc.name}: {'stream ' * rpc.client_streaming}"
            f"{rpc.input_type} returns {'stream ' * rpc.server_streaming}{rpc.output_type}"
            for service in file.service
            for rpc in service.method
        ]
    return sorted(names)


def results(output: Path) -> dict[str, Any]:
    """Returns the numbers of a finished job that depend on neither time nor machine."""
    keys = ["step", "samples", "replay_samples", "tokens", "trained_tokens", "padding"]
    keys += ["learning_rate", "loss", "grad_norm"]
    steps = json_lines((output / "metrics.jsonl").read_text())
    held_out = json.loads((output / "summary.json").read_text())["eval"]
    return {key: [step[key] for step in steps] for key in keys} | {
        f"eval.{name}": [losses["before"], losses["after"]] for name, losses in held_out.items()
    }


class Build:
    """Runs the binaries of one folder, with no hub, no GPU, and their caches under HOME."""

    def __init__(self, binaries: Path) -> None:
        self.binaries = binaries
        self.environment = os.environ | {
            "XDG_CACHE_HOME": str(HOME / "cache"),
            "HF_HOME": str(HOME / "cache/huggingface"),
            "HF_HUB_OFFLINE": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.environment.pop("TRAIND_CONFIG", None)

    def trainctl(self, *arguments: object) -> Any:
        return run(self.binaries / "trainctl", *arguments, env=self.environment, cwd=HOME)

    def json(self, *arguments: object) -> Any:
        return json.loads(self.trainctl(*arguments, "-o", "json").stdout)

    def train(self, spec: str, output: Path) -> str:
        """Runs or resumes a job, and returns its log."""
        return str(self.trainctl("run", SPECS / f"{spec}.yaml", "--output-dir", output).stderr)

    @contextlib.contextmanager
    def coordinator(self, state: Path, slots: int = 1) -> Iterator[None]:
        """Runs a coordinator, which the commands then use."""
        config = state / "client.yaml"
        roots = [word for root in (DATA, OUTPUTS) for word in ("--data-root", root)]
        command = [self.binaries / "traind", "--state-dir", state, "--slots", str(slots), *roots]
        with subprocess.Popen(command, env=self.environment) as process:
            try:
                eventually(lambda: config.exists() or process.poll() is not None)
                assert process.poll() is None, "the coordinator did not start"
                self.environment["TRAIND_CONFIG"] = str(config)
                yield
            finally:
                self.environment.pop("TRAIND_CONFIG", None)
                process.terminate()

    def jobs(self) -> dict[str, Any]:
        return {job["name"]: job for job in self.json("list")["jobs"]}

    def commands_and_flags(self, program: str, *command: str) -> list[str]:
        """Returns a line for each command and each flag that --help names."""
        text = run(self.binaries / program, *command, "--help").stdout
        options, _, commands = text.partition("SUBCOMMANDS:")
        # Only the start of a line declares flags. The rest of it may mention others.
        declared = re.findall(r"^ {1,12}((?:--?[a-z][-a-z]*,? *)+)", options, re.MULTILINE)
        name = " ".join([program, *command])
        lines = [name, *(f"{name} {flag}" for flag in re.findall("[-a-z]+", " ".join(declared)))]
        for inner in re.findall(r"^  ([a-z]+) ", commands, re.MULTILINE):
            lines += self.commands_and_flags(program, *command, inner)
        return lines

    def command_lines(self) -> list[str]:
        programs = ["trainctl", "traind", "traind-worker"]
        return [line for program in programs for line in self.commands_and_flags(program)]

    def completed_spec(self, name: str, *overrides: str) -> Any:
        """Returns a spec as the coordinator would store it, which is with its defaults."""
        flags = [f"--set={override}" for override in overrides]
        # Some of the specs name models and columns that do not exist.
        if "--no-data-check" in run(self.binaries / "trainctl", "submit", "--help").stdout:
            flags.append("--no-data-check")
        return self.json("submit", "--validate-only", SPECS / name, *flags)["spec"]

    def finish_stored_jobs(self) -> dict[str, Any]:
        """Runs the state folder's jobs to their ends, and returns them by name."""
        self.trainctl("resume", self.jobs()["paused"]["id"])
        return {name: self.json("wait", job["id"]) for name, job in self.jobs().items()}

    def printed_fields(self) -> dict[str, list[str]]:
        """Returns the JSON fields of each command and of each file of an output folder."""
        spec, output = SPECS / "replay.yaml", HOME / "tour"
        printed: dict[str, list[Any]] = {}

        def record(command: str, *arguments: object, lines: bool = False) -> Any:
            text = self.trainctl(*command.split(), *arguments, "-o", "json").stdout
            printed[command] = json_lines(text) if lines else [json.loads(text)]
            return printed[command][0]

        record("validate", spec)
        # This job does not fit but could, so its plan has remedies.
        wide = ["--set=model.config.hidden_size=4096", "--set=trainer.optimizer.type=adamw"]
        record("plan", SPECS / "full.yaml", *wide, "--device-memory", "900MiB")
        record("data stats", SPECS / "full.yaml")
        record("data show", spec, "--limit", 2, lines=True)
        record("generate", OUTPUTS / "lora", "Order", "--max-tokens", 4)
        with self.coordinator(HOME / "tour-state"):
            flags = ["--output-dir", OUTPUTS / "tour", "--set", "eval.every_steps=2"]
            job = record("run", spec, *flags)["id"]
            for command in ["get", "wait"]:
                record(command, job)
            for command in ["watch", "metrics", "logs"]:
                record(command, job, lines=True)
            columns = self.trainctl("metrics", job, "-o", "csv").stdout.splitlines()[0]
            record("list")
            record("download", job, output, "--checkpoints")
            record("delete", job)
            endless = record("submit", spec, "--set", "trainer.train_steps=1000000")["id"]
            for command in ["pause", "resume", "cancel"]:
                record(command, endless)
            record("user add", "visitor")
            record("user list")
            record("user remove", "visitor")
        printed["metrics.jsonl"] = json_lines((output / "metrics.jsonl").read_text())
        for name in ["summary.json", "manifest.json"]:
            printed[name] = [json.loads((output / name).read_text())]
        fields = {name: json_fields(documents) for name, documents in printed.items()}
        # Whether the job has had ranks by these moments is a matter of timing.
        for command in ["submit", "pause", "resume", "cancel"]:
            fields[command] = [name for name in fields[command] if not name.startswith("ranks")]
        return fields | {"metrics -o csv": sorted(columns.split(","))}
