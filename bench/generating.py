"""Times `trainctl generate --prompts` against the forms of Transformers' batched `generate`.

`make bench` runs it, with the path of trainctl and GSM8K. docs/models.md has the method and the
figures. traind's time is that of the whole command. The peer's leaves out its start and loading.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from training_runs import fast_peer_environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, MAX_TOKENS = 64, 128
# A form is its precision and its batch size, and may have a `static` cache or be `compiled` too.
# Smaller batches take the prompts in the order of their lengths, which saves padding.
FORMS = ["fp32-64", "bf16-64", "bf16-32", "bf16-16", "bf16-64-static", "bf16-32-compiled"]


def read_prompts(answers: Path) -> list[str]:
    """Each is a question of GSM8K, after none to two worked examples."""
    rows = iter(json.loads(line) for line in answers.read_text().splitlines())
    prompts = []
    for i in range(PROMPTS):
        examples = [next(rows) for _ in range(i % 3)]
        worked = "".join(f"{row['question']}\n{row['answer']}\n\n" for row in examples)
        prompts.append(worked + next(rows)["question"])
    return prompts


def run_traind(trainctl: str, precision: str, prompts: list[str]) -> tuple[float, list[list[int]]]:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
        file.flush()
        command = [trainctl, "generate", MODEL, "--prompts", file.name, "-o", "json"]
        command += ["--max-tokens", str(MAX_TOKENS), "--precision", precision, "--device", "cpu"]
        start = time.monotonic()
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return time.monotonic() - start, [json.loads(line)["ids"] for line in lines]


def be_peer(form: str, prompts: list[str]) -> tuple[float, list[list[int]]]:
    precision, size, *options = form.split("-")
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.bfloat16 if precision == "bf16" else torch.float32
    )
    if "compiled" in options:
        for layer in model.model.layers:
            layer.mlp.compile(dynamic=True)
            layer.input_layernorm.compile(dynamic=True)
            layer.post_attention_layernorm.compile(dynamic=True)

    def generate(texts: list[str], max_tokens: int) -> list[list[int]]:
        batch = tokenizer.apply_chat_template(
            [[{"role": "user", "content": text}] for text in texts],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        )
        keys = {"cache_implementation": "static"} if "static" in options else {}
        with torch.inference_mode():
            rows = model.generate(**batch, max_new_tokens=max_tokens, do_sample=False, **keys)
        answers = rows[:, batch["input_ids"].shape[1] :].tolist()
        end = tokenizer.eos_token_id
        return [ids[: ids.index(end) + 1] if end in ids else ids for ids in answers]

    generate(prompts[:2], 4)
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    answers: dict[int, list[int]] = {}
    start = time.monotonic()
    for first in range(0, len(order), int(size)):
        part = order[first : first + int(size)]
        answers |= zip(part, generate([prompts[i] for i in part], MAX_TOKENS), strict=True)
    return time.monotonic() - start, [answers[i] for i in range(len(prompts))]


def run_peer(form: str) -> tuple[float, list[list[int]]]:
    command = [sys.executable, *sys.argv, "--be-peer", form]
    done = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, env=os.environ | fast_peer_environment()
    )
    seconds, answers = json.loads(done.stdout.splitlines()[-1])
    return seconds, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainctl")
    parser.add_argument("answers", type=Path, help="GSM8K, as JSON Lines")
    parser.add_argument("--forms", nargs="*", default=FORMS)
    parser.add_argument("--be-peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    prompts = read_prompts(arguments.answers)
    if arguments.be_peer:
        print(json.dumps(be_peer(arguments.be_peer, prompts)))
        return
    ours = {f"traind, `{p}`": run_traind(arguments.trainctl, p, prompts) for p in ("fp32", "bf16")}
    theirs = {f"Transformers, `{form}`": run_peer(form) for form in arguments.forms}
    results = ours | theirs
    rates = {name: sum(map(len, ids)) / seconds for name, (seconds, ids) in results.items()}
    best = max(rates[name] for name in theirs or ours)
    exact = ours["traind, `fp32`"][1]
    print("| Generator | Seconds | New tokens/s | Speed | Answers equal to traind's in fp32 |")
    print("|---|---|---|---|---|")
    for name, (seconds, ids) in results.items():
        same = sum(a == b for a, b in zip(ids, exact, strict=True))
        print(f"| {name} | {seconds:.1f} | {rates[name]:.0f} | {rates[name] / best:.2f} | {same} |")


if __name__ == "__main__":
    main()
