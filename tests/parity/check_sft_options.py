"""Compares accuracy, label smoothing, rsLoRA and modules_to_save with TRL and PEFT.

Run it with `make parity`. Its argument is the probe binary. With --record instead, it rewrites
tests/testdata/sft_options, which holds PEFT's adapters and TRL's results for
tests/deployment/test_sft_options.py. The models and the data are those of check_objectives.py.
"""

import json
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from check_models import ROOT, TOKENIZER, TRAINCTL, error, run
from check_objectives import BATCH, DATA, MAX_LENGTH, STEPS, make_trainer
from peft import LoraConfig, PeftModel, get_peft_model
from small_models import load, save_small_model

RECORDED = ROOT / "tests/testdata/sft_options"
RATE = 1e-2
# Each of PEFT's adapters has its base, of which `teacher` has a tied head, and its options.
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "rslora": (
        "student",
        {"use_rslora": True, "modules_to_save": ["lm_head", "input_layernorm", "k_proj"]},
    ),
    "tied": ("teacher", {"modules_to_save": ["embed_tokens", "norm"]}),
}
# Each case has its model or adapter, its file, and the keys of `trainer` that it tries.
CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "plain": ("student", "tokens", {}),
    "smoothed": ("student", "tokens", {"label_smoothing": 0.1}),
    "rslora": ("rslora", "tokens", {}),
    "tied": ("tied", "tokens", {}),
    "dpo": ("rslora", "chat_pairs", {"objective": {"type": "dpo"}}),
}
# These are the small models and the adapters that go from traind to PEFT and back.
EXCHANGES: list[tuple[str, dict[str, Any]]] = [
    ("llama_tied", {"use_rslora": True, "modules_to_save": ["lm_head"]}),
    ("llama_tied", {"modules_to_save": ["embed_tokens"], "trainable_token_indices": [3]}),
    ("llama_tied", {"modules_to_save": ["embed_tokens", "lm_head"], "add_tokens": ["<|call|>"]}),
    ("qwen3", {"modules_to_save": ["q_norm", "v_proj", "layers.1"]}),
    ("gpt2", {"modules_to_save": ["wpe", "ln_1", "ln_f", "c_fc"]}),
    ("gpt_neox", {"modules_to_save": ["embed_in", "lm_head", "mlp"]}),
    ("gemma3", {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
    ("qwen3_moe", {"use_rslora": True, "modules_to_save": ["norm"]}),
    ("mixtral", {"modules_to_save": ["gate"], "target_modules": ["q_proj"]}),
    ("mixtral", {"modules_to_save": ["mlp"], "target_modules": ["q_proj"]}),
    ("qwen3_5_text", {"modules_to_save": ["linear_attn", "norm"]}),
]


def random_adapter(base: Any, **options: Any) -> Any:
    """No tensor of the result is as in the base, or zero."""
    torch.manual_seed(0)
    options = {"target_modules": "all-linear"} | options
    model = get_peft_model(base, LoraConfig(r=4, lora_alpha=6, **options))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.05 * torch.randn_like(parameter))
    return model.eval()


def write_adapters() -> None:
    """Each has learnt a little of the chats, so that it gets some of their tokens right."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(DATA / "student")
    chats = [json.loads(line) for line in (DATA / "chat_pairs.jsonl").read_text().splitlines()]
    for name, (base, options) in ADAPTERS.items():
        folder = RECORDED / name
        model = random_adapter(load(DATA / base), **options)
        optimizer = torch.optim.Adam(model.parameters(), lr=RATE)
        for chat in chats:
            ids = tokenizer.apply_chat_template(
                chat["prompt"] + chat["chosen"], return_tensors="pt"
            ).input_ids
            model(input_ids=ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(folder)
        (folder / "README.md").unlink()
        config = json.loads((folder / "adapter_config.json").read_text())
        config["base_model_name_or_path"] = base
        config["target_modules"].sort()
        (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n")


def spec_of(name: str) -> dict[str, Any]:
    """Its paths are relative to a folder with the files of DATA and RECORDED."""
    model, file, keys = CASES[name]
    source = {"path": f"{file}.jsonl"}
    return {
        "model": {"from": model} | ({"lora": {}} if model in ADAPTERS else {}),
        "data": {
            "max_seq_len": MAX_LENGTH,
            "packing_ratio": 1,
            "shuffle": False,
            "train": [source],
            "eval": [source | {"name": "all"}],
        },
        "trainer": keys
        | {
            "optimizer": {"type": "adamw", "weight_decay": 0},
            "learning_rate": RATE / 10 if name == "dpo" else RATE,
            "schedule": {"type": "constant", "warmup_fraction": 0},
            "batch_size": BATCH,
            "train_steps": STEPS,
        },
        "resources": {"device": "cpu", "ranks": 1},
    }


def held_out_scores(model: Any, rows: list[dict[str, Any]]) -> dict[str, float]:
    losses, hits = [], []
    for row in rows:
        ids, trained = torch.tensor(row["input_ids"]), torch.tensor(row["completion_mask"][1:]) > 0
        with torch.no_grad():
            logits = model(input_ids=ids[None]).logits[0, :-1][trained]
        losses.append(torch.nn.functional.cross_entropy(logits, ids[1:][trained], reduction="none"))
        hits.append(logits.argmax(-1) == ids[1:][trained])
    return {
        "after": torch.cat(losses).mean().item(),
        "token_accuracy": torch.cat(hits).double().mean().item(),
        "example_accuracy": sum(bool(example.all()) for example in hits) / len(hits),
    }


def run_trl(name: str, folder: Path) -> dict[str, Any]:
    start, file, keys = CASES[name]
    base = ADAPTERS[start][0] if start in ADAPTERS else start
    model = load(DATA / base).train()
    if start in ADAPTERS:
        model = PeftModel.from_pretrained(model, RECORDED / start, is_trainable=True)
    rows = [json.loads(line) for line in (DATA / f"{file}.jsonl").read_text().splitlines()]
    config = {
        "output_dir": str(folder),
        "max_steps": STEPS,
        "max_length": MAX_LENGTH,
        "per_device_train_batch_size": BATCH,
        "learning_rate": spec_of(name)["trainer"]["learning_rate"],
        "optim": "adamw_torch",
        "label_smoothing_factor": keys.get("label_smoothing", 0),
    }
    parts = {"processing_class": transformers.AutoTokenizer.from_pretrained(DATA / base)}
    if name != "dpo":
        config["completion_only_loss"] = True
    objective = keys.get("objective", {"type": "sft"})
    trainer = make_trainer(objective, rows, config, model=model, **parts)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return {
        "spec": spec_of(name),
        "steps": [
            {"loss": logged["loss"], "token_accuracy": logged["mean_token_accuracy"]}
            for logged in trainer.state.log_history[:STEPS]
        ],
        "held_out": {} if name == "dpo" else held_out_scores(model.eval(), rows),
    }


def check_training(name: str, folder: Path) -> bool:
    expected = run_trl(name, folder / "trl")
    for source in (DATA, RECORDED):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    for adapter, (base, _) in ADAPTERS.items():
        path = folder / adapter / "adapter_config.json"
        config = json.loads(path.read_text()) | {"base_model_name_or_path": str(folder / base)}
        path.write_text(json.dumps(config))
    (folder / "job.json").write_text(json.dumps(expected["spec"]))
    run(TRAINCTL, "run", folder / "job.json", "--output-dir", folder / "out")
    steps = [json.loads(line) for line in (folder / "out/metrics.jsonl").read_text().splitlines()]
    errors = {
        key: max(abs(a[key] - b[key]) for a, b in zip(expected["steps"], steps, strict=True))
        for key in ("loss", "token_accuracy")
    }
    held_out = json.loads((folder / "out/summary.json").read_text())["eval"]["all"]
    errors |= {f"held-out {k}": abs(held_out[k] - v) for k, v in expected["held_out"].items()}
    print(f"{name}:", ", ".join(f"{key} {value:.1g}" for key, value in errors.items()), flush=True)
    # TRL divides its counts in fp32.
    return all(value < (1e-6 if "accuracy" in key else 1e-4) for key, value in errors.items())


def check_exchange(name: str, options: dict[str, Any], probe: str, folder: Path) -> bool:
    base, out, spec = folder / "base", folder / "out", folder / "job.json"
    save_small_model(name, 400, base)
    (base / "tokenizer.json").write_bytes(TOKENIZER.read_bytes())
    lora = dict(options)
    tokens = lora.pop("add_tokens", [])
    job = {
        "model": {"from": str(base), "add_tokens": tokens, "lora": lora | {"r": 4, "merge": True}},
        "data": {"max_seq_len": 32, "train": [{"path": str(ROOT / "examples/data/prose.txt")}]},
        "trainer": {"learning_rate": 0.02, "batch_size": 2, "train_steps": 5},
        "resources": {"device": "cpu"},
        "output": {"dtype": "fp32"},
    }
    spec.write_text(json.dumps(job))
    run(TRAINCTL, "run", spec, "--output-dir", out)
    merged = load(out / "model")
    vocabulary = merged.config.get_text_config().vocab_size
    ids = [3, vocabulary - 1, *range(20, 200, 17)]

    def load_base() -> Any:
        model = load(base)
        if tokens:
            model.resize_token_embeddings(vocabulary, mean_resizing=False)
        return model

    def difference(adapter: Path, peer: Any) -> float:
        ours = safetensors.torch.load(run(probe, adapter, *ids))["logits"]
        return error(ours, peer(input_ids=torch.tensor([ids])).logits[0])

    peer = PeftModel.from_pretrained(load_base(), out / "adapter").eval()
    errors = {
        "ours in PEFT": difference(out / "adapter", peer),
        "merged": difference(out / "adapter", merged),
    }
    if "linear_attn" in lora["modules_to_save"]:
        # PEFT takes no names that overlap, as `norm` and `linear_attn` do.
        lora["modules_to_save"] = peer.peft_config["default"].modules_to_save
    if "trainable_token_indices" in lora:
        lora["trainable_token_indices"] = {"lm_head": lora["trainable_token_indices"]}
    if name == "gemma3":
        lora["exclude_modules"] = r".*(vision_tower|multi_modal_projector)\..*"
    peer = random_adapter(load_base(), **lora)
    peer.save_pretrained(folder / "peft")
    errors["PEFT's in traind"] = difference(folder / "peft", peer)
    figures = ", ".join(f"{key} {value:.1g}" for key, value in errors.items())
    print(f"{name} {json.dumps(options)}: {figures}", flush=True)
    return max(errors.values()) < 1e-4


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", module="peft")
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1] == "--record":
            write_adapters()
            lines = [f'"{name}": {json.dumps(run_trl(name, Path(folder)))}' for name in CASES]
            (RECORDED / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
            return 0
        results = [check_training(name, Path(folder, name)) for name in CASES]
        results += [
            check_exchange(name, options, sys.argv[1], Path(folder, str(i)))
            for i, (name, options) in enumerate(EXCHANGES)
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
