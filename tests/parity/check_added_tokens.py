"""Compares added tokens with Transformers, and an adapter's token rows with PEFT.

Run it with `make parity`. Its argument is the probe binary.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from check_models import ROOT, TOKENIZER, TRAINCTL, error, run
from check_tokens import compare, traind_ids
from peft import PeftModel
from small_models import load, save_small_model

OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
CONTENTS = ["<a>", "<a>b", "[B]", "cd", "x y", "\u0416", "<|im_end|>", "</s>", "<pad>"]
FILLERS = [
    " ",
    "  ",
    "\n",
    "\t",
    "\u00a0",
    "\u3000",
    "_",
    "1",
    "a",
    "e\u0301",
    "\u24b6",
    ".",
    "the",
]
NEW_TOKENS = ["<|call|>", "orders"]


def check_ids(structure: str, legacy: bool, folder: Path) -> bool:
    """Spreads tokens with random options over the files that Transformers reads."""
    rng = random.Random(f"{structure} {legacy}")
    tokens = [
        {"content": content} | {option: rng.random() < 0.4 for option in OPTIONS}
        for content in rng.sample(CONTENTS, len(CONTENTS))
    ]
    config: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": tokens[0] | {"__type": "AddedToken", "special": True},
        "image_token": tokens[1]["content"],
        "additional_special_tokens": [tokens[2]["content"]],
    }
    files: dict[str, Any] = {"tokenizer_config.json": config}
    if legacy:
        files["special_tokens_map.json"] = {"eos_token": "<|endoftext|>", "sep_token": tokens[3]}
        files["added_tokens.json"] = {t["content"]: 900 + i for i, t in enumerate(tokens[4:])}
    else:
        config["eos_token"] = "<|endoftext|>"
        config["added_tokens_decoder"] = {900 + i: token for i, token in enumerate(tokens[3:])}
    folder.mkdir()
    (folder / "tokenizer.json").write_bytes(TOKENIZER.with_stem(structure).read_bytes())
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    texts = ["a" + "".join(rng.choices(CONTENTS + FILLERS, k=12)) for _ in range(500)]
    ours = traind_ids(folder, [{"text": text} for text in texts], {"sample": "document"})
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    theirs = oracle(texts).input_ids
    # Each text gets an end token.
    return compare(folder.name, texts, [ids[:-1] for ids in ours], theirs)


def check_rows(name: str, probe: str, folder: Path) -> bool:
    """Trains an adapter with new tokens and a new template, and loads what it exports."""
    base, out, spec = folder / "base", folder / "out", folder / "job.json"
    save_small_model(name, 400, base)
    (base / "tokenizer.json").write_bytes(TOKENIZER.read_bytes())
    source = {"path": str(ROOT / "examples/data/orders.jsonl"), "template": "chatml"}
    job = {
        "model": {"from": str(base), "add_tokens": NEW_TOKENS, "lora": {"r": 4, "merge": True}},
        "data": {"max_seq_len": 32, "train": [source | {"train_on": "all"}]},
        "trainer": {"learning_rate": 0.02, "batch_size": 2, "train_steps": 5},
        "resources": {"device": "cpu"},
        "output": {"dtype": "fp32"},
    }
    spec.write_text(json.dumps(job))
    run(TRAINCTL, "run", spec, "--output-dir", out)
    text = "<|im_start|>user\norders<|call|> to Oslo<|im_end|>"
    command = ["generate", out / "adapter", text, "--raw", "--max-tokens", "1", "-o", "json"]
    ids = json.loads(run(TRAINCTL, *command))["prompt_ids"]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(out / "adapter")
    ours = safetensors.torch.load(run(probe, out / "adapter", *ids))

    model = load(base)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    peer = PeftModel.from_pretrained(model, out / "adapter", is_trainable=True).eval()
    inputs = torch.tensor([ids])
    result = peer(input_ids=inputs, labels=inputs, num_items_in_batch=1)
    result.loss.backward()
    rows = {
        key.removesuffix(".default"): parameter.grad
        for key, parameter in peer.named_parameters()
        if "trainable_tokens_delta" in key
    }
    errors = {
        "adapter": error(ours["logits"], result.logits[0]),
        "gradients": max(error(ours[key], theirs) for key, theirs in rows.items()),
        "merged": error(ours["logits"], load(out / "model")(inputs).logits[0]),
    }
    same_ids = tokenizer(text).input_ids == ids
    figures = ", ".join(f"{key} {value:.1g}" for key, value in errors.items())
    print(f"{name}: {len(rows)} tables; {figures}; same ids: {same_ids}", flush=True)
    return same_ids and max(errors.values()) < 1e-4


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        results = [
            check_ids(structure, legacy, Path(folder, structure + "-legacy" * legacy))
            for structure in ("gpt2", "qwen", "prefix_space", "llama2", "mistral", "metaspace")
            for legacy in (False, True)
        ]
        results += [
            check_rows(name, sys.argv[1], Path(folder, "rows", name))
            for name in ("gpt2", "llama_tied", "qwen2_fp16", "gpt_neox")
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
