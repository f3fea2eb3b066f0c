"""Trains models with bin/trainctl and checks the exports against Transformers.

Run it with `make parity`. Arguments: the probe binary, then any hub ids
to try beside the fresh models.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
ORDERS = ROOT / "examples/data/orders.jsonl"
TOLERANCE = 1e-4
FRESH_MODELS: dict[str, dict[str, Any]] = {
    "fresh gpt2": {"config": {"model_type": "gpt2", "n_embd": 64, "n_layer": 2, "n_head": 4}},
    "fresh llama": {
        "config": {
            "model_type": "llama",
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "tie_word_embeddings": True,
        },
        "tokenizer": str(ROOT / "worker/tokenizer/testdata/smollm2.json"),
    },
}


def run(*command: str | Path) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def expected_ids(tokenizer: Any, record: dict[str, str]) -> list[int]:
    if tokenizer.chat_template is None:
        text = f"{record['prompt']}\n{record['response']}"
        return [*tokenizer(text).input_ids, tokenizer.eos_token_id]
    turns = [
        {"role": "user", "content": record["prompt"]},
        {"role": "assistant", "content": record["response"]},
    ]
    return list(tokenizer.apply_chat_template(turns, return_dict=False))


def check(name: str, model_spec: dict[str, Any], precision: str, probe: str, folder: Path) -> bool:
    spec = {
        "model": model_spec,
        "data": {"max_seq_len": 256, "packing_ratio": 1, "train": [{"path": str(ORDERS)}]},
        "trainer": {"batch_size": 2, "train_steps": 3, "precision": precision},
        "resources": {"ranks": 2, "device": "cpu"},
    }
    spec_path, output = folder / "job.json", folder / "output"
    spec_path.write_text(json.dumps(spec))
    trainctl = ROOT / "bin/trainctl"
    run(trainctl, "run", spec_path, "--output-dir", output)
    example = json.loads(run(trainctl, "data", "show", spec_path, "--limit", "1", "-o", "json"))
    ids = example["input_ids"]

    model, loading = AutoModelForCausalLM.from_pretrained(
        output / "model", output_loading_info=True
    )
    exported_type = torch.bfloat16 if precision == "bf16" else torch.float32
    if "from" in model_spec:
        exported_type = AutoModelForCausalLM.from_pretrained(model_spec["from"]).dtype
    right_type = model.dtype == exported_type
    with torch.no_grad():
        theirs = model.float().eval()(torch.tensor([ids])).logits[0]
    ours = load(run(probe, output / "model", *map(str, ids)))["logits"]
    error = float((ours - theirs).norm() / theirs.norm())

    record = json.loads(ORDERS.read_text().splitlines()[example["index"]])
    same_ids = ids == expected_ids(AutoTokenizer.from_pretrained(output / "model"), record)
    saved = AutoModelForCausalLM.from_pretrained(max(output.glob("checkpoints/step-*")))
    # Either may be rounded: the working weights from the master ones, or the export.
    same_checkpoint = all(
        torch.equal(value.to(exported_type).float(), ours.to(value.dtype).float())
        for value, ours in zip(saved.parameters(), model.parameters(), strict=True)
    )
    clean = right_type and same_checkpoint and not any(loading.values())
    print(f"{name}, {precision}:", end=" ")
    print(f"logits differ by {error:.1e}; same ids: {same_ids}; clean load: {clean}")
    return error < TOLERANCE and same_ids and clean


def main() -> int:
    probe, *hub_ids = sys.argv[1:]
    results = []
    models = FRESH_MODELS | {hub: {"from": hub} for hub in hub_ids}
    cases = [(name, "fp32") for name in models]
    cases += [("fresh llama", "bf16_mixed"), ("fresh gpt2", "bf16")]
    for name, precision in cases:
        with tempfile.TemporaryDirectory() as folder:
            results.append(check(name, models[name], precision, probe, Path(folder)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
