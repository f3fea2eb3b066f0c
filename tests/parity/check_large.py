"""Compares models that are too large for check_models.py with Transformers.

Run it with `make parity`. Arguments: hub ids. For each, the chat template and greedy decoding
must give Transformers' tokens, and the first of a few LoRA steps must have its loss. A model of
3B parameters needs 20 GB of memory.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from check_models import ROOT, TRAINCTL, run
from small_models import load, summed_losses

PROMPT = "Send 12 red mugs to Oslo."
TOKENS = 32


def check(name: str, folder: Path) -> bool:
    record = json.loads((ROOT / "examples/data/orders.jsonl").read_text().splitlines()[0])
    (folder / "order.jsonl").write_text(json.dumps(record) + "\n")
    spec = folder / "job.json"
    job = {
        "model": {"from": name, "lora": {}},
        "data": {"max_seq_len": 512, "packing_ratio": 1, "train": [{"path": "order.jsonl"}]},
        "trainer": {"batch_size": 1, "train_steps": 3, "learning_rate": 2e-4},
        "resources": {"device": "cpu"},
    }
    spec.write_text(json.dumps(job))
    example = json.loads(run(TRAINCTL, "data", "show", spec, "--limit", 1, "-o", "json"))
    run(TRAINCTL, "run", spec, "--output-dir", folder / "out")
    lines = (folder / "out/metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines]
    command = ["generate", name, PROMPT, "--max-tokens", TOKENS, "--device", "cpu", "-o", "json"]
    ours = json.loads(run(TRAINCTL, *map(str, command)))

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    question = [{"role": "user", "content": PROMPT}]
    ids = tokenizer.apply_chat_template(question, add_generation_prompt=True).input_ids
    chat = [
        {"role": "user", "content": record["prompt"]},
        {"role": "assistant", "content": record["response"]},
    ]
    same_ids = ids == ours["prompt_ids"]
    same_ids &= tokenizer.apply_chat_template(chat).input_ids == example["input_ids"]
    model = load(name)
    with torch.no_grad():
        summed = summed_losses(model, example["input_ids"], example["labels"])[1]
    loss = float(summed) / sum(label >= 0 for label in example["labels"])
    inputs = torch.tensor([ids])
    theirs = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=TOKENS,
        do_sample=False,
        use_cache=True,
    )[0, len(ids) :].tolist()
    error = abs(losses[0] / loss - 1)
    print(
        f"{name}: same template ids: {same_ids}; same {len(theirs)} greedy tokens:",
        f"{theirs == ours['ids']}; the first loss is off by {error:.1e}; the losses are",
        ", ".join(f"{each:.3f}" for each in losses),
        flush=True,
    )
    return bool(same_ids and theirs == ours["ids"] and error < 1e-5 and losses[-1] < losses[0])


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    results = []
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            results.append(check(name, Path(folder)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
