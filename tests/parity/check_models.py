"""Compares gradients, training, LoRA and generation with Transformers and PEFT.

Run it with `make parity`. Arguments: the probe binary, then hub ids and the names of small
models; `small` stands for all of those.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from peft import PeftModel
from small_models import (
    MODELS,
    add_adapter,
    auto_class,
    gradients,
    load,
    save_small_model,
    summed_losses,
)

ROOT = Path(__file__).resolve().parents[2]
TRAINCTL = ROOT / "bin/trainctl"
TOKENIZER = ROOT / "worker/tokenizer/testdata/gpt2.json"
STEPS, BATCH = 20, 2
LIMITS = {
    "loss": 1e-5,
    "gradients": 1e-4,
    "full steps": 1e-4,
    "export": 1e-4,
    "LoRA steps": 1e-4,
    "adapter": 1e-4,
    "merged": 1e-4,
    "other tokens": 0,
}


def run(*command: str | Path | int) -> bytes:
    result = subprocess.run([str(word) for word in command], capture_output=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr.decode())
    return result.stdout


def error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return float((ours - theirs).detach().norm() / theirs.detach().norm())


def train_peer(model: Any, examples: list[Any], rate: float) -> list[float]:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=rate, weight_decay=0)
    losses = []
    for step in range(STEPS):
        batch = examples[step * BATCH : (step + 1) * BATCH]
        count = sum(label != -100 for example in batch for label in example["labels"])
        optimizer.zero_grad()
        losses.append(0.0)
        for example in batch:
            _, loss, objective = summed_losses(model, example["input_ids"], example["labels"])
            (objective / count).backward()
            losses[-1] += loss.item() / count
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
    return losses


class Comparison:
    def __init__(self, name: str, probe: str, folder: Path) -> None:
        self.probe, self.folder = probe, folder
        self.small = name in MODELS
        self.base = str(folder / "base") if self.small else name
        if self.small:
            save_small_model(name, 400, folder / "base")
            (folder / "base/tokenizer.json").write_bytes(TOKENIZER.read_bytes())
        self.rate = 1e-3 if self.small else 2e-5
        self.spec = folder / "job.json"
        orders = ROOT / "examples/data/orders.jsonl"
        spec = {
            "model": {"from": self.base, "dropout": 0},
            "data": {
                "max_seq_len": 32 if self.small else 256,
                "packing_ratio": 1,
                "train": [{"path": str(orders), "train_on": "all" if self.small else "response"}],
            },
            "trainer": {
                "optimizer": {"type": "adamw"},
                "learning_rate": self.rate,
                "schedule": {"type": "constant", "warmup_fraction": 0},
                "batch_size": BATCH,
                "train_steps": STEPS,
            },
            "resources": {"device": "cpu"},
            "output": {"dtype": "fp32", "max_shard_size": "20kB" if self.small else "200MB"},
        }
        self.spec.write_text(json.dumps(spec))
        shown = run(TRAINCTL, "data", "show", self.spec, "--limit", STEPS * BATCH, "-o", "json")
        self.examples = [json.loads(line) for line in shown.splitlines()]
        self.ids = torch.tensor([self.examples[0]["input_ids"]])

    def ours(self, reference: str | Path) -> dict[str, torch.Tensor]:
        return safetensors.torch.load(run(self.probe, reference, *self.ids[0].tolist()))

    def one_pass(self) -> dict[str, float]:
        ours, model = self.ours(self.base), load(self.base)
        ids = self.ids[0].tolist()
        _, loss, objective = summed_losses(model, ids, ids)
        objective.backward()
        worst = max(error(ours[name], theirs) for name, theirs in gradients(model).items())
        return {"loss": error(ours["loss"], loss), "gradients": worst}

    def follow(self, peer: Any, rate: float, name: str, *overrides: str) -> float:
        """Trains both, and gives the greatest difference of a step's losses."""
        flags = [f"--set={item}" for item in (*overrides, f"trainer.learning_rate={rate}")]
        run(TRAINCTL, "run", self.spec, "--output-dir", self.folder / name, *flags)
        lines = (self.folder / name / "metrics.jsonl").read_text().splitlines()
        pairs = zip(lines, train_peer(peer, self.examples, rate), strict=True)
        return max(abs(json.loads(line)["loss"] - theirs) for line, theirs in pairs)

    def full(self) -> dict[str, float]:
        peer = load(self.base)
        steps = self.follow(peer, self.rate, "full")
        export = self.folder / "full/model"
        config = transformers.AutoConfig.from_pretrained(export)
        model, loading = auto_class(config).from_pretrained(export, output_loading_info=True)
        assert not any(loading.values()), loading
        assert config.architectures == [type(model).__name__]
        # What took no part in training must be as it was.
        for name, value in peer.named_parameters():
            assert value.grad is not None or value.equal(model.get_parameter(name)), name
        theirs = model.eval()(self.ids).logits[0]
        return {"full steps": steps, "export": error(self.ours(export)["logits"], theirs)}

    def lora(self) -> dict[str, float]:
        peer = add_adapter(load(self.base), rank=8, alpha=16)
        peer.save_pretrained(self.folder / "start")
        options = ["model.from=start", "model.lora={r: 8, alpha: 16, merge: true}"]
        steps = self.follow(peer, 10 * self.rate, "lora", *options)
        adapter = self.folder / "lora/adapter"
        ours = self.ours(adapter)["logits"]
        with warnings.catch_warnings(action="error"):
            if hasattr(peer.config, "vision_config") and peer.config.model_type.startswith("qwen"):
                # Each class warns of the other's names.
                warnings.filterwarnings(
                    "ignore", "(?s).*Found unexpected adapter keys(?!.*missing)"
                )
            loaded = PeftModel.from_pretrained(load(self.base), adapter).eval()
            others = [loaded]
            if loaded.config.model_type.startswith("qwen3_5"):
                # This class leaves out a vision tower, and has other names.
                text = transformers.AutoModelForCausalLM.from_pretrained(self.base)
                others.append(PeftModel.from_pretrained(text, adapter).eval())
        return {
            "LoRA steps": steps,
            "adapter": max(error(ours, other(self.ids).logits[0]) for other in others),
            "merged": error(ours, load(self.folder / "lora/model")(self.ids).logits[0]),
            "other tokens": self.other_tokens(adapter, loaded)
            + self.other_tokens(self.base, load(self.base)),
        }

    def other_tokens(self, reference: str | Path, peer: Any) -> int:
        prompt = "Send 12 red mugs to Oslo."
        count = 12 if self.small else 64
        command = ["generate", reference, prompt, "--max-tokens", count, "--device", "cpu"]
        ours = json.loads(run(TRAINCTL, *command, "-o", "json"))
        ids = ours["prompt_ids"]
        if not self.small:
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(reference)
            turns = [{"role": "user", "content": prompt}]
            assert ids == (
                tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids
                if tokenizer.chat_template
                else tokenizer(prompt).input_ids
            )
        inputs = torch.tensor([ids])
        theirs = peer.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=count,
            do_sample=False,
            use_cache=not self.small,
        )[0, len(ids) :].tolist()
        if self.small:
            # Its tokenizer has an end token that its config does not name.
            theirs = theirs[: len(ours["ids"])]
        return abs(len(theirs) - len(ours["ids"])) + sum(map(int.__ne__, theirs, ours["ids"]))


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    probe, *words = sys.argv[1:]
    names = [name for word in words for name in (MODELS if word == "small" else [word])]
    print(f"{'':36}" + "".join(f"{key:>14}" for key in LIMITS))
    passed = True
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            comparison = Comparison(name, probe, Path(folder))
            errors = comparison.one_pass() | comparison.full() | comparison.lora()
        within = all(errors[key] <= limit for key, limit in LIMITS.items())
        figures = "".join(f"{errors[key]:14.2g}" for key in LIMITS)
        print(f"{name:36}{figures}{'' if within else '  FAILED'}", flush=True)
        passed &= within
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
