"""Trains twenty steps of each objective with TRL and with traind, on the same files.

Run it with `make parity`. Its arguments are the hub ids of chat models on which to try DPO too.
With --record, it rewrites tests/testdata/objectives, which holds the small models, the data and
TRL's results for tests/objectives_test.cc.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "bench"))
from trl_trainers import make_trainer  # noqa: E402

DATA = ROOT / "tests/testdata/objectives"
STEPS, BATCH, MAX_LENGTH = 20, 4, 96
TOLERANCE = 1e-4
# Maps traind's metrics to TRL's.
METRICS = {
    "loss": "loss",
    "reward_accuracy": "rewards/accuracies",
    "reward_margin": "rewards/margins",
    "chosen_reward": "rewards/chosen",
    "rejected_reward": "rewards/rejected",
    "kl": "kl",
}
CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Each case has its objective and its file. A file of texts goes with the tokenizer that has no
# chat template, and a name with "adapter" goes on with the adapter.
CASES: dict[str, tuple[dict[str, Any], str]] = {
    "dpo": ({"type": "dpo"}, "chat_pairs"),
    "dpo_adapter": ({"type": "dpo", "beta": 0.3}, "whole_chat_pairs"),
    "dpo_robust": ({"type": "dpo", "loss_type": "robust", "label_smoothing": 0.2}, "text_pairs"),
    "dpo_hinge": ({"type": "dpo", "loss_type": "hinge"}, "whole_text_pairs"),
    "ipo": ({"type": "ipo", "beta": 0.5}, "chat_pairs"),
    "orpo": ({"type": "orpo"}, "chat_pairs"),
    "orpo_texts": ({"type": "orpo", "beta": 0.5}, "text_pairs"),
    "simpo": ({"type": "simpo", "beta": 2.0}, "chat_pairs"),
    "simpo_cpo": (
        {"type": "simpo", "simpo_gamma": 0.2, "cpo_alpha": 0.7, "label_smoothing": 0.1},
        "text_pairs",
    ),
    "kto": ({"type": "kto", "undesirable_weight": 1.7}, "chat_labels"),
    "kto_apo": ({"type": "kto", "loss_type": "apo_zero_unpaired"}, "text_labels"),
    "distill": ({"type": "distill", "teacher": "teacher"}, "tokens"),
    "distill_jsd": ({"type": "distill", "teacher": "teacher", "beta": 0.4}, "tokens"),
    "distill_reverse": ({"type": "distill", "teacher": "teacher", "beta": 1.0}, "tokens"),
}


def exchanges() -> list[tuple[str, str, str]]:
    """Sums, each with a right and a wrong answer. A few are longer than MAX_LENGTH."""
    found = []
    for i in range(STEPS * BATCH // 2):
        a, b = 3 + 7 * i % 41, 2 + 5 * i % 23
        doubt = " Or is it more?" * (18 if i % 13 == 5 else i % 3)
        found.append((f"What is {a} + {b}?", f"It is {a + b}.", f"It is {a * b}.{doubt}"))
    return found


def write_models() -> None:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = byte_level(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=288,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(["user\nassistant\n" + " ".join(e) for e in exchanges()], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
    )
    tokenizer.save_pretrained(DATA / "text_tokenizer")
    tokenizer.chat_template = CHATML
    torch.manual_seed(0)
    for name, width in (("teacher", 24), ("student", 16)):
        config = transformers.LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=width,
            intermediate_size=2 * width,
            num_hidden_layers=2,
            num_attention_heads=2,
            num_key_value_heads=1,
            max_position_embeddings=256,
            initializer_range=0.1,
            tie_word_embeddings=name == "teacher",
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
        )
        model = AutoModelForCausalLM.from_config(config)
        model.save_pretrained(DATA / name)
        tokenizer.save_pretrained(DATA / name)
    lora = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(model, lora).save_pretrained(DATA / "adapter")
    (DATA / "adapter/README.md").unlink()


def write_data() -> None:
    def turn(role: str, text: str) -> list[dict[str, str]]:
        return [{"role": role, "content": text}]

    tokenizer = AutoTokenizer.from_pretrained(DATA / "student")
    files: dict[str, list[dict[str, Any]]] = {file: [] for _, file in CASES.values()}
    for i, (asked, right, wrong) in enumerate(exchanges()):
        prompt, better, worse = (
            turn("user", asked),
            turn("assistant", right),
            turn("assistant", wrong),
        )
        label = i % 3 != 0
        files["chat_pairs"].append({"prompt": prompt, "chosen": better, "rejected": worse})
        files["whole_chat_pairs"].append({"chosen": prompt + better, "rejected": prompt + worse})
        files["text_pairs"].append(
            {"prompt": asked, "chosen": f" {right}", "rejected": f" {wrong}"}
        )
        files["whole_text_pairs"].append(
            {"chosen": f"{asked} {right}", "rejected": f"{asked} {wrong}"}
        )
        short = wrong[:30]
        files["chat_labels"].append(
            {
                "prompt": prompt,
                "completion": better if label else turn("assistant", short),
                "label": label,
            }
        )
        files["text_labels"].append(
            {"prompt": asked, "completion": f" {right if label else wrong}", "label": label}
        )
        ids, asked_size = tokenizer.encode(f"{asked} {short}"), len(tokenizer.encode(asked))
        mask = [int(position >= asked_size) for position in range(len(ids))]
        files["tokens"].append({"input_ids": ids, "completion_mask": mask})
    for name, rows in files.items():
        (DATA / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def spec_of(name: str, model: str, learning_rate: float) -> dict[str, Any]:
    """Its paths are relative to DATA."""
    objective, file = CASES[name]
    spec: dict[str, Any] = {
        "model": {"from": model},
        "data": {
            "max_seq_len": MAX_LENGTH,
            "packing_ratio": 1,
            "shuffle": False,
            "train": [{"path": f"{file}.jsonl"}],
        },
        "trainer": {
            "objective": objective,
            "optimizer": {"type": "adamw", "weight_decay": 0},
            "learning_rate": learning_rate,
            "schedule": {"type": "constant", "warmup_fraction": 0},
            "batch_size": BATCH,
            "train_steps": STEPS,
        },
        "resources": {"device": "cpu", "ranks": 1},
    }
    if "text" in file:
        spec["model"]["tokenizer"] = "text_tokenizer"
    if "adapter" in name:
        spec["model"] = {"from": "adapter", "lora": {"r": 4, "alpha": 8}}
    return spec


def run_trl(spec: dict[str, Any], model: str, folder: Path) -> list[dict[str, float]]:
    def load(name: str) -> Any:
        path = DATA / name if (DATA / name).exists() else name
        return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)

    objective = spec["trainer"]["objective"]
    parts = {"model": load(model)}
    if "lora" in spec["model"]:
        parts["model"] = PeftModel.from_pretrained(load(model), DATA / "adapter", is_trainable=True)
    elif objective["type"] in ("dpo", "ipo", "kto"):
        parts["ref_model"] = load(model)
    elif objective["type"] == "distill":
        parts["teacher_model"] = load("teacher")
    tokenizer = spec["model"].get("tokenizer", model)
    parts["processing_class"] = AutoTokenizer.from_pretrained(
        DATA / tokenizer if (DATA / tokenizer).exists() else tokenizer
    )
    lines = (DATA / spec["data"]["train"][0]["path"]).read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    if objective["type"] == "distill":
        # Its collator wants a prompt, even beside the ids.
        rows = [row | {"prompt": "?"} for row in rows]
    config = {
        "output_dir": str(folder),
        "max_steps": STEPS,
        "max_length": MAX_LENGTH,
        "per_device_train_batch_size": BATCH,
        "learning_rate": spec["trainer"]["learning_rate"],
        "optim": "adamw_torch",
    }
    trainer = make_trainer(objective, rows, config, **parts)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return [
        {ours: logged[theirs] for ours, theirs in METRICS.items() if theirs in logged}
        for logged in trainer.state.log_history[:STEPS]
    ]


def run_traind(spec: dict[str, Any], folder: Path) -> list[dict[str, Any]]:
    # The adapter names its base by a path, so the job runs on a copy of the data.
    shutil.copytree(DATA, folder, dirs_exist_ok=True)
    config = json.loads((folder / "adapter/adapter_config.json").read_text())
    config["base_model_name_or_path"] = str(folder / "student")
    (folder / "adapter/adapter_config.json").write_text(json.dumps(config))
    (folder / "job.json").write_text(json.dumps(spec))
    command = [ROOT / "bin/trainctl", "run", folder / "job.json", "--output-dir", folder / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return [json.loads(line) for line in (folder / "out/metrics.jsonl").read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    if arguments.record:
        write_models()
        write_data()
    runs = [(name, "student", 1e-3) for name in CASES]
    runs += [("dpo", model, 1e-6) for model in arguments.models]
    recorded, worst = {}, 0.0
    for name, model, learning_rate in runs:
        spec = spec_of(name, model, learning_rate)
        with tempfile.TemporaryDirectory() as folder:
            expected = run_trl(spec, model, Path(folder) / "trl")
            ours = run_traind(spec, Path(folder))
        errors = {
            key: max(abs(a[key] - b[key]) for a, b in zip(expected, ours, strict=True) if key in a)
            for key in expected[0]
        }
        print(
            f"{name} on {model}:", ", ".join(f"{key} {error:.1e}" for key, error in errors.items())
        )
        worst = max(worst, errors["loss"])
        if model == "student":
            recorded[name] = {"spec": spec, "steps": expected}
    if arguments.record:
        lines = [f"{json.dumps(name)}: {json.dumps(case)}" for name, case in recorded.items()]
        (DATA / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if worst > TOLERANCE:
        sys.exit(f"A loss is {worst:.1e} from TRL's")


if __name__ == "__main__":
    main()
