"""Writes testdata/ with a build of commit 75bd84b. It is here to show how that was made.

    tools/test_python.sh tests/release/write_fixtures.py CHECKOUT

CHECKOUT is a checkout of that commit after `make build`. The fixtures never change, so no other
commit is accepted. A later release needs fixtures of its own.
"""

import argparse
import json
import shutil
import socket
import sys
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from google.protobuf.descriptor_pb2 import FileDescriptorSet  # type: ignore[import-untyped]

sys.path.append(str(Path(__file__).resolve().parents[1] / "deployment"))

from harness import eventually, run  # noqa: E402
from released import (  # noqa: E402
    DATA,
    FINISHED_JOBS,
    HOME,
    LATER_JOBS,
    OUTPUTS,
    SPECS,
    STATE,
    TESTDATA,
    Build,
    empty_home,
    leaves,
    proto_names,
    restore_home,
    results,
)

COMMIT = "75bd84b"
LLAMA = {
    "model_type": "llama",
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "tie_word_embeddings": True,
}
FRESH = {"config": LLAMA, "dropout": 0.1}
ORDERS = {"path": "../data/orders.jsonl", "eval_fraction": 0.1}
CHATS = {"path": "../data/chats.jsonl", "eval_fraction": 0.2}
PROSE = {"path": "../data/prose.txt", "sample": "document", "eval_fraction": 0.2}
LEDGER = {"path": "../data/ledger.txt", "sample": "document", "eval_fraction": 0.2}


def job(model: Any, source: Any, ranks: int = 1, replay: Any = None, **trainer: Any) -> Any:
    return {
        "model": model,
        "data": {"max_seq_len": 512, "train": [source]},
        "trainer": {"learning_rate": 1e-2, "batch_size": 2, "train_steps": 6} | trainer,
        "resources": {"ranks": ranks, "device": "cpu"},
        "checkpoint": {"every_steps": 3},
    } | ({"replay": replay} if replay else {})


JOBS = {
    "full": job(FRESH, ORDERS, ranks=2),
    "lora": job({"from": "../outputs/full", "lora": {"r": 2, "dropout": 0.1}}, CHATS),
    "replay": job(
        {"from": "../outputs/full"},
        LEDGER,
        replay={"from": "../outputs/full", "sources": [PROSE], "fraction": 0.4},
        optimizer={"type": "adamw"},
    ),
    "after-lora": job({"from": "../outputs/lora", "lora": {"r": 2}}, ORDERS),
    "after-replay": job(
        {"from": "../outputs/replay"},
        CHATS,
        replay={"from": "../outputs/replay", "fraction": 0.5},
        optimizer={"type": "adamw"},
        keep_optimizer_state=True,
    ),
    # Its steps are slow, so that it can be stopped on its way.
    "slow": job(FRESH, ORDERS, batch_size=128, train_steps=12) | {"checkpoint": {"keep": 1}},
}


def write_inputs(checkout: Path) -> None:
    """Writes the specs, and the first records of the examples' model-written data."""
    DATA.mkdir()
    OUTPUTS.mkdir()
    (SPECS / "data").mkdir(parents=True)
    lines = {"orders.jsonl": 40, "chats.jsonl": 10, "ledger.txt": 30, "prose.txt": 20}
    for name, count in lines.items():
        text = (checkout / "examples/data" / name).read_text().splitlines(keepends=True)
        (DATA / name).write_text("".join(text[:count]))
        (SPECS / "data" / name).write_text("".join(text[:10]))
    for example in (checkout / "examples").glob("*.yaml"):
        shutil.copy(example, SPECS / f"example-{example.name}")
    for name, spec in JOBS.items():
        (SPECS / f"{name}.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(spec))))


def write_state(build: Build) -> None:
    """Leaves a finished, a paused and a queued job, and one that the coordinator's exit stopped."""

    def submit(name: str, spec: str, *overrides: str) -> str:
        flags = [f"--set={override}" for override in (f"name={name}", *overrides)]
        return str(build.json("submit", SPECS / spec, *flags, "--request-id", name)["id"])

    def await_step(job_id: str) -> None:
        eventually(lambda: build.json("get", job_id)["step"] >= 2)

    with build.coordinator(STATE):
        build.trainctl("user", "add", "team-a")
        one_checkpoint = "checkpoint={keep: 1}"
        finished = submit("finished", "full.yaml", "resources.ranks=1", one_checkpoint)
        build.trainctl("wait", finished)
        paused = submit("paused", "slow.yaml")
        await_step(paused)
        build.trainctl("pause", paused)
        interrupted = submit("interrupted", "slow.yaml", "trainer.seed=7")
        # Its data is outside the data roots, and is therefore uploaded.
        earlier = [f"model={{from: 'job:{finished}'}}", f"replay={{from: 'job:{finished}'}}"]
        submit("queued", "lora.yaml", *earlier, "data.train.0.path=data/chats.jsonl")
        await_step(interrupted)
    exported = [path.parent.name for path in STATE.glob("jobs/admin/*/model")]
    assert exported == [finished], "a job ended before it was stopped; run this again"


def save_home() -> None:
    """Copies HOME to testdata/, without caches, secrets and what every start makes anew."""
    left_out = ["cache", "team-a.yaml", "token", "client.yaml", "port", "*.reserve"]
    # TensorBoard's files have the host in their names.
    ignore = shutil.ignore_patterns(*left_out, "tensorboard")
    shutil.copytree(HOME, TESTDATA / "home", ignore=ignore, copy_function=shutil.copyfile)


def spec_variants() -> list[list[str]]:
    """Returns sets of --set values for full.yaml that use every key, and every word of a key."""
    source, optimizer, schedule = "data.train.0", "trainer.optimizer", "trainer.schedule"
    families = ["sgd", "adam", "adamw", "adagrad", "rmsprop", "lamb", "lars", "lion"]
    families += ["paged_adam", "paged_adamw", "paged_lion"]
    replay = "replay.sources=[{path: ../data/prose.txt}]"
    words = {
        f"{optimizer}.type": " ".join(f"{name} {name}_8bit" for name in families),
        f"{schedule}.type": "cosine linear constant wsd infinite_cosine infinite_inverse_sqrt",
        f"{source}.template": "plain alpaca chatml qwen2.5 qwen3 llama2 llama3 llama3.1 mistral",
        f"{source}.train_on": "response all",
        f"{source}.sample": "window document",
        "data.packing_ratio": "auto dense 2.5",
        "data.overlong": "truncate drop fail",
        "data.on_bad_record": "fail skip",
        "data.attention": "document window",
        "data.weight_by": "samples tokens documents",
        "trainer.precision": "fp32 bf16_mixed bf16",
        "output.dtype": "fp32 bf16 fp16",
        "resources.device": "auto cpu",
    }
    affixes = "{prefix: '> ', suffix: ' <'}"
    roles = ", ".join(f"{role}: {affixes}" for role in ["system", "user", "assistant", "tool"])
    earlier = "model={from: ../outputs/full}"
    return [[f"{key}={word}"] for key, text in words.items() for word in text.split()] + [
        ["priority=2", "max_restarts=5", "resources.ranks_per_node=1", "checkpoint.every=90s"],
        ["timeouts={heartbeat: 5s, progress: 1h, stop: 1m, orphan: 2h}", "checkpoint.keep=2"],
        ["model={from: a/b, revision: v1, tokenizer: a/c, tokenizer_revision: v2}"],
        [earlier, "model.lora={r: 4, alpha: 2, target_modules: [q_proj], merge: true}"],
        [earlier, "model.checkpoint=last", "output.max_shard_size=1MB"],
        [earlier, "model.checkpoint=pre_anneal"],
        ["data.max_packing_ratio=4", "data.shuffle=false", "data.eval=[{path: ../data/prose.txt}]"],
        ["data.on_bad_record=skip", "data.max_skipped_fraction=0.5"],
        [f"{source}.name=a", f"{source}.weight=2", f"{source}.offset=3"],
        [f"{source}.labels=../data/prose.txt"],
        [f"{source}.roles={{{roles}}}"],
        [f"{source}.columns={{prompt: a, response: b, input: c}}"],
        [f"{source}.columns={{messages: a, ignore: [system, tools, history, context]}}"],
        [f"{source}.columns={{text: a}}"],
        [replay, "replay.unit=tokens", "replay.weight_by=tokens", "replay.reshuffle=false"],
        [replay, "replay.fraction=auto", "replay.max_forgetting=0.2", "replay.seed=1"],
        [replay, "replay.fraction=auto", "replay.min_fraction=0.1", "replay.max_fraction=0.2"],
        [replay, "replay.eval=[{path: ../data/ledger.txt}]"],
        ["eval={max_tokens: 99, every_steps: 2, keep_best: true, monitor: orders}"],
        ["eval.early_stopping={patience: 2, min_delta: 0.1}"],
        ["trainer={epochs: 1.5, max_grad_norm: 2, micro_batch_size: 1, seed: 1}"],
        ["trainer={train_tokens: 999, shard_optimizer: false, recompute: true}"],
        [f"{optimizer}.type=paged_adamw", "trainer.paging.resident_limit=64MiB"],
        [f"{optimizer}={{type: adam, betas: [0.8, 0.9], eps: 0.001, amsgrad: true}}"],
        [f"{optimizer}={{weight_decay: 0.1, decay_norms_and_biases: true}}"],
        [f"{optimizer}={{percentile_clipping: 5, block_wise: true}}"],
        [f"{optimizer}={{type: sgd, momentum: 0.9, dampening: 0, nesterov: true}}"],
        [f"{optimizer}={{type: adagrad, initial_accumulator_value: 1, lr_decay: 0.1}}"],
        [f"{optimizer}={{type: rmsprop, alpha: 0.9, centered: true}}"],
        [f"{optimizer}={{type: lamb, bias_correction: false, adam_w_mode: false, max_unorm: 2}}"],
        [f"{optimizer}={{type: lars, trust_coefficient: 0.01}}"],
        [f"{schedule}={{type: wsd, warmup_fraction: 0.1, decay_fraction: 0.2}}"],
        [f"{schedule}={{type: infinite_cosine, cooldown_fraction: 0.1, constant_fraction: 0.2}}"],
        [f"{schedule}={{type: infinite_inverse_sqrt, timescale: 2, min_learning_rate: 0.001}}"],
        [f"{schedule}={{type: infinite_cosine, constant_learning_rate: 0.005}}"],
    ]


def record_specs(build: Build, proto: list[str]) -> dict[str, Any]:
    """Returns each spec with its defaults, and each variant with the values that it changes."""
    with build.coordinator(HOME / "spec-state", slots=2):
        files = {
            path.name: build.completed_spec(path.name) for path in sorted(SPECS.glob("*.yaml"))
        }
        base = dict(leaves(files["full.yaml"]))
        variants = []
        for overrides in spec_variants():
            values = leaves(build.completed_spec("full.yaml", *overrides))
            changed = {key: value for key, value in values if base.get(key) != value}
            variants.append({"set": overrides, "gives": changed})
    paths = [path for path, _ in leaves(files)] + [key for v in variants for key in v["gives"]]
    used = {word for path in paths for word in path.split(".")}
    in_spec = [line for line in proto if line.split(".")[2].endswith(("Spec", "Roles", "Columns"))]
    unused = {line.split(" ")[0].rpartition(".")[2] for line in in_spec} - used
    assert not unused, f"no spec uses {unused}"
    return {"files": files, "variants": variants}


def write_json(name: str, value: Any) -> None:
    (TESTDATA / name).write_text(json.dumps(value, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the fixtures of the release.")
    parser.add_argument("checkout", type=Path)
    checkout = parser.parse_args().checkout.resolve()
    if not run("git", "-C", checkout, "rev-parse", "HEAD").stdout.startswith(COMMIT):
        sys.exit(f"{checkout} is not a checkout of {COMMIT}")
    build = Build(checkout / "bin")
    shutil.rmtree(TESTDATA, ignore_errors=True)

    with empty_home():
        write_inputs(checkout)
        for name in FINISHED_JOBS:
            build.train(name, OUTPUTS / name)
        write_state(build)
        save_home()

    # The release itself now opens the saved files, which gives the results that the tests expect.
    with empty_home():
        restore_home()
        for name in LATER_JOBS:
            build.train(name, HOME / name)
        with build.coordinator(STATE):
            jobs = build.finish_stored_jobs()
        folders = {name: HOME / name for name in LATER_JOBS}
        folders |= {name: Path(job["output_dir"]) for name, job in jobs.items()}
        write_json("results.json", {name: results(folder) for name, folder in folders.items()})
        descriptors = FileDescriptorSet.FromString((checkout / "proto/baseline.binpb").read_bytes())
        proto = proto_names(descriptors.file)
        write_json("proto.json", proto)
        write_json("specs.json", record_specs(build, proto))
        write_json("commands.json", build.command_lines())
        write_json("fields.json", build.printed_fields())

    private = [f"{Path.home()}/", f"{checkout.parent}/", f'"{socket.gethostname()}"']
    for path in (path for path in TESTDATA.rglob("*") if path.is_file()):
        leaks = [text for text in private if text.encode() in path.read_bytes()]
        assert not leaks, f"{path} names {leaks}"


if __name__ == "__main__":
    main()
