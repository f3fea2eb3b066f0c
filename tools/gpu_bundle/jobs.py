"""The checks that train: each runs variations of the example job through a coordinator."""

import contextlib
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from programs import CheckError, Program, Supervisor

HERE = Path(__file__).resolve().parent
TRAINCTL = HERE / "bin/trainctl"
SPEC = HERE / "examples/from_scratch.yaml"
GPU_QUERY = [sys.executable, HERE / "gpu_query.py"]
NEW_TEXT = f"data.train.0.path={HERE}/examples/data/ledger.txt"
FAMILIES = {
    "llama": [],
    # With dropout, whose masks are the same on every device unless flash attention draws them.
    "gpt2": ["model.config={model_type: gpt2, n_embd: 128, n_layer: 2, n_head: 4}"],
    "qwen3": [
        "model.config.model_type=qwen3",
        "model.config.use_sliding_window=true",
        "model.config.sliding_window=32",
        "model.config.max_window_layers=1",
    ],
    "gpt_neox": [
        "model.config={model_type: gpt_neox, hidden_size: 128, intermediate_size: 384,"
        " num_hidden_layers: 2, num_attention_heads: 4}"
    ],
    # Its cap takes the plain form of attention.
    "gemma2": ["model.config.model_type=gemma2", "model.config.head_dim=32"],
    "olmo2": ["model.config.model_type=olmo2"],
    "qwen3_5_moe": [
        "model.config={model_type: qwen3_5_moe_text, hidden_size: 128, num_hidden_layers: 2,"
        " num_attention_heads: 4, head_dim: 32, full_attention_interval: 2,"
        " linear_num_key_heads: 1, linear_num_value_heads: 2, num_experts: 8,"
        " num_experts_per_tok: 2, moe_intermediate_size: 64, shared_expert_intermediate_size: 64}"
    ],
    # On text that is new to the base, so that the adapter has something to learn.
    "lora": [NEW_TEXT],
    "qlora": [NEW_TEXT],
    # 100M parameters.
    "large": [
        "model.config={model_type: llama, hidden_size: 1024, intermediate_size: 2720,"
        " num_hidden_layers: 8, num_attention_heads: 16}",
        "trainer.learning_rate=1e-4",
    ],
    # Few weights, and 0.3 GiB of activations for a row.
    "wide": [
        "model.config={model_type: gpt2, n_embd: 64, n_head: 1, n_layer: 4, n_inner: 32768}",
        "data.packing_ratio=dense",
        "replay=null",
    ],
}
# The job to be killed saves this often, and is killed half-way to its second checkpoint.
STEPS_BETWEEN_SAVES = 20


@dataclass(frozen=True)
class Job:
    family: str
    device: str
    ranks: int
    optimizer: str = "adamw"
    # Assignments under `trainer`.
    keys: tuple[str, ...] = ()
    steps: int = 20


@dataclass(frozen=True)
class Result:
    losses: list[float]
    tokens_per_second: float
    log: str


def whole_lines(text: str) -> list[str]:
    """Without a last line that is still being written."""
    return text.split("\n")[:-1]


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    path = folder / "metrics.jsonl"
    return list(map(json.loads, whole_lines(path.read_text()))) if path.exists() else []


def losses_of(steps: list[dict[str, Any]]) -> list[float]:
    # Protobuf's JSON has the strings "NaN" and "Infinity", which float() reads.
    losses = [float(step["loss"]) for step in steps]
    if not all(map(math.isfinite, losses)):
        raise CheckError(f"a loss is not finite: {losses}")
    return losses


def require_close(losses: list[float], expected: list[float], tolerance: float) -> str:
    gap = max(abs(a - b) for a, b in zip(losses, expected, strict=True))
    if gap > tolerance:
        raise CheckError(
            f"the losses are off by {gap:.1e}\n{losses}\nand expected were\n{expected}"
        )
    return f"losses within {gap:.1e}"


def gib(count: float) -> str:
    return f"{count / 2**30:.2f} GiB"


@contextlib.contextmanager
def output_folder() -> Iterator[Path]:
    """A failure inside the block gains the ranks' logs."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except CheckError as error:
            paths = sorted(Path(folder).glob("logs/*"))
            logs = "".join(path.read_text(errors="replace") for path in paths)
            raise CheckError(f"{error}\n{logs}") from error


class Jobs:
    def __init__(self, supervisor: Supervisor, gpus: int) -> None:
        self.supervisor = supervisor
        self.gpus = gpus
        # Failures are kept too, so that a reference that hangs does so only once.
        self.results: dict[Job, Result | CheckError] = {}
        self.base: Path | CheckError | None = None

    def base_model(self) -> Path:
        """The output folder of the example job, trained on a CPU."""
        if self.base is None:
            folder = Path(tempfile.mkdtemp())
            command = [TRAINCTL, "run", SPEC, "--output-dir", folder]
            try:
                self.supervisor.run([*command, "--set=resources={device: cpu}"])
                self.base = folder
            except CheckError as error:
                self.base = error
        if isinstance(self.base, CheckError):
            raise self.base
        return self.base

    def flags(self, job: Job) -> list[str]:
        overrides = [
            f"resources={{device: {job.device}, ranks: {job.ranks}}}",
            # A restart would hide a crash.
            "max_restarts=0",
            "data.packing_ratio=3",
            f"trainer={{optimizer: {{type: {job.optimizer}}}, learning_rate: 1e-3}}",
            f"trainer.batch_size={max(4, self.gpus)}",
            f"trainer.train_steps={job.steps}",
            "trainer.precision=fp32",
            *FAMILIES[job.family],
            *(f"trainer.{key}" for key in job.keys),
        ]
        if job.family in ("lora", "qlora"):
            overrides.append(f"model={{from: {self.base_model()}, lora: {{dropout: 0.1}}}}")
        if job.family == "qlora":
            overrides.append("model.quantize=nf4")
        return [f"--set={override}" for override in overrides]

    def command(self, job: Job, folder: Path) -> list[object]:
        return [TRAINCTL, "run", SPEC, "--output-dir", folder, *self.flags(job)]

    def plan(self, job: Job) -> dict[str, Any]:
        output, _ = self.supervisor.run([TRAINCTL, "plan", SPEC, "-o", "json", *self.flags(job)])
        plan: dict[str, Any] = json.loads(output)
        return plan

    def train(self, job: Job) -> Result:
        with output_folder() as folder:
            _, log = self.supervisor.run(self.command(job, folder))
            steps = read_metrics(folder)
            if len(steps) != job.steps:
                raise CheckError(f"the job reported {len(steps)} of {job.steps} steps")
            losses = losses_of(steps)
        warm = steps[2:]
        tokens = sum(int(step["tokens"]) for step in warm)
        return Result(losses, tokens / sum(step["step_seconds"] for step in warm), log)

    def train_once(self, job: Job) -> Result:
        if job not in self.results:
            try:
                self.results[job] = self.train(job)
            except CheckError as error:
                self.results[job] = error
        result = self.results[job]
        if isinstance(result, CheckError):
            raise result
        return result

    def compare(self, job: Job, backend: str, reference: Job, tolerance: float) -> str:
        result, expected = self.train_once(job), self.train_once(reference)
        if backend not in result.log:
            raise CheckError(f"the job did not use {backend}\n{result.log}")
        verdict = require_close(result.losses, expected.losses, tolerance)
        if not result.losses[-1] < result.losses[0]:
            raise CheckError(f"the loss did not fall\n{result.losses}")
        return f"{verdict}; {result.tokens_per_second:.0f} tokens/s"

    def check_generation(self) -> str:
        command = [TRAINCTL, "generate", self.base_model(), "Send 12 red mugs to Oslo."]
        on_gpu, on_cpu = (
            self.supervisor.run([*command, "--max-tokens=40", f"--device={name}"])[0]
            for name in ("cuda", "cpu")
        )
        if on_gpu != on_cpu:
            raise CheckError(f"the GPU wrote {on_gpu!r}, and the CPU {on_cpu!r}")
        return "the same text as on the CPU"

    def check_resuming(self, job: Job, tolerance: float) -> str:
        """The steps between the checkpoint and the kill are taken twice, and must agree."""
        # Neither run gets near this end.
        job = replace(job, steps=5000)
        with output_folder() as folder:
            command = self.command(job, folder)
            command.append(f"--set=checkpoint.every_steps={STEPS_BETWEEN_SAVES}")

            def saved_step() -> int:
                names = [path.name for path in folder.glob("checkpoints/step-*")]
                return max((int(name.split("-")[1]) for name in names), default=0)

            def well_past_a_checkpoint() -> bool:
                steps = len(read_metrics(folder))
                return 0 < saved_step() <= steps - STEPS_BETWEEN_SAVES // 2

            # A fast job can save again before the signal lands. It is then killed once more.
            while not well_past_a_checkpoint():
                with self.supervisor.start(command) as program:
                    program.wait_until(well_past_a_checkpoint)
            first, saved = read_metrics(folder), saved_step()
            with self.supervisor.start(command) as program:
                program.wait_until(lambda: len(read_metrics(folder)) > len(first))
            second = read_metrics(folder)
            # Their times tell steps that were kept from steps that were taken again.
            if second[:saved] != first[:saved] or second[saved] == first[saved]:
                raise CheckError(f"the job did not go on from its checkpoint of step {saved}")
            again = slice(saved, saved + STEPS_BETWEEN_SAVES // 2)
            verdict = require_close(losses_of(second[again]), losses_of(first[again]), tolerance)
        return f"went on from step {saved}; {verdict}"

    @contextlib.contextmanager
    def querying(self, *arguments: object) -> Iterator[Program]:
        """Runs gpu_query.py from its first line of output to the end of the block."""
        with self.supervisor.start([*GPU_QUERY, *arguments]) as query:
            query.wait_until(lambda: whole_lines(query.stdout))
            yield query
            if query.process.poll() is not None:
                raise query.error(f"ended too early, with code {query.process.returncode}")

    def check_plan(self, *more_keys: str) -> str:
        keys = ("precision=bf16_mixed", f"batch_size={32 * self.gpus}", *more_keys)
        job = Job("large", "cuda", self.gpus, "adamw_8bit", keys, steps=6)
        planned = int(self.plan(job)["peak_memory_bytes"])
        with self.querying("watch") as watcher:
            self.train(job)
            readings = list(map(int, whole_lines(watcher.stdout)))
        used = readings[-1] - readings[0]
        verdict = f"planned {gib(planned)}, and the driver saw {gib(used)}"
        if not planned / 2 <= used <= planned:
            raise CheckError(verdict)
        return verdict

    def check_running_out_of_memory(self) -> str:
        """The plan goes by the whole card, so it lets a job start on one that is nearly full."""
        job = Job("wide", "cuda", 1, keys=("batch_size=32", "micro_batch_size=32"), steps=3)
        plan = self.plan(job)
        # That is too little for the micro-batch, and enough for half of it.
        room = int(plan["peak_memory_bytes"]) - int(plan["memory_bytes"]["activations"]) * 2 // 5
        with self.querying("fill", room):
            log = self.train(job).log
        if "out of memory with a micro-batch of 32 rows; restarting with 16" not in log:
            raise CheckError(f"the job did not run out of memory with {gib(room)} free\n{log}")
        return f"with {gib(room)} free, the job went on with a smaller micro-batch"
