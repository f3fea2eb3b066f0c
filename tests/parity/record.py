"""Records the results of Transformers, PEFT and tokenizers, so that tests need no Python.

Run it with `make record`. It rewrites worker/model/testdata and
worker/tokenizer/testdata. Names as arguments limit it to those models.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from small_models import MODELS, add_adapter, gradients, load, save_small_model, summed_losses
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

ROOT = Path(__file__).resolve().parents[2]

VOCABULARY = 41
# Each example's length, and how many of its first tokens take no loss.
EXAMPLES = [(13, 4), (2, 1), (29, 1), (7, 5)]

STRUCTURES = [
    "gpt2",
    "prefix_space",
    "neox",
    "smollm2",
    "llama3",
    "qwen",
    "llama2",
    "mistral",
    "metaspace",
    "gemma",
    "phi4",
    "removing",
]
SPLIT_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXTS = [
    "",
    "The river rose, and the bridge held.",
    "  two spaces,\ttabs\r\n\r\nand   a trailing run   ",
    "It's 1234567 o'clock; THEY'LL say ٣ and ½.",
    "naïve cafe\u0301 日本語 🙂👍🏽 a\u00a0b \u180e\u180e c\u2028d \x00",
    "a<|endoftext|>b <|end <|end|><|endoftext|>",
    "the" * 40,
]


def record_results(model: Any, examples: list[dict[str, list[int]]], folder: Path) -> None:
    logits, losses = [], []
    for example in examples:
        scores, loss, objective = summed_losses(model, example["tokens"], example["labels"])
        objective.backward()
        logits.append(scores)
        losses.append(loss)
    tensors = gradients(model) | {
        "logits": torch.cat(logits),
        "loss": torch.stack(losses).sum()[None],
    }
    save_file(tensors, folder / "expected.safetensors")


def record_adapter(model: Any, examples: list[dict[str, list[int]]], folder: Path) -> None:
    adapted = add_adapter(model, rank=2, alpha=3)
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(0.2 * torch.randn_like(parameter))
    adapted.save_pretrained(folder)
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    config |= {"base_model_name_or_path": "..", "target_modules": sorted(config["target_modules"])}
    if config["target_parameters"]:
        config["target_parameters"].sort()
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")
    record_results(adapted, examples, folder)


def record_model(name: str) -> None:
    folder = ROOT / "worker/model/testdata" / name
    shutil.rmtree(folder, ignore_errors=True)
    save_small_model(name, VOCABULARY, folder)
    model = load(folder)
    examples = []
    # A gated delta net takes 64 tokens at a time.
    for length, untrained in EXAMPLES + [(135, 60)] * (name == "qwen3_5_text"):
        tokens = torch.randint(VOCABULARY, (length,)).tolist()
        tokens[0] = 2  # The padding token, where there is one.
        examples.append({"tokens": tokens, "labels": [-100] * untrained + tokens[untrained:]})
    record_results(model, examples, folder)
    prompt = torch.tensor([examples[0]["tokens"][:7]])
    greedy = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=24,
        eos_token_id=VOCABULARY,
        use_cache=False,
    )
    recorded = {"examples": examples, "greedy": greedy[0].tolist()}
    (folder / "examples.json").write_text(json.dumps(recorded) + "\n")
    record_adapter(load(folder), examples, folder / "adapter")


def make_sentence_piece(structure: str, corpus: list[str]) -> Tokenizer:
    """The structure of Llama 2, Mistral or Gemma, or one without byte fallback."""
    falls_back = structure != "metaspace"
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=falls_back))
    # Trained on words, except for one whose tokens may span several.
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=structure != "mistral")
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256 * falls_back)]
    trainer = trainers.BpeTrainer(
        vocab_size=len(fallbacks) + 300,
        special_tokens=special + fallbacks,
        limit_alphabet=70,
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    file = json.loads(tokenizer.to_str())
    file["added_tokens"] = file["added_tokens"][: len(special)]
    if structure == "llama2":
        file["added_tokens"][-1]["normalized"] = True
        file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
        file["pre_tokenizer"] = None
    tokenizer = Tokenizer.from_str(json.dumps(file))
    if structure == "llama2":
        steps = [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    if structure == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    if structure == "mistral":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    return Tokenizer.from_str(tokenizer.to_str())


def make_tokenizer(structure: str) -> Tokenizer:
    """A small tokenizer with the components of a well-known one."""
    corpus = [(ROOT / "examples/data/prose.txt").read_text()] + 20 * TEXTS
    if structure in ("llama2", "mistral", "metaspace", "gemma"):
        return make_sentence_piece(structure, corpus)
    tokenizer = Tokenizer(models.BPE(ignore_merges=structure == "llama3"))
    stages = [pre_tokenizers.ByteLevel(add_prefix_space=structure == "prefix_space")]
    if structure == "smollm2":
        stages.insert(0, pre_tokenizers.Digits(individual_digits=True))
    if structure in ("llama3", "qwen"):
        stages = [
            pre_tokenizers.Split(Regex(SPLIT_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    if structure == "phi4":
        stages = [
            pre_tokenizers.Split(Regex(SPLIT_WORDS), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    if structure == "removing":
        # Unlike that of Phi-4, these do remove text.
        stages = [
            pre_tokenizers.Split(Regex(" ?[^ e]+"), "removed", invert=True),
            pre_tokenizers.Split(Regex("[,;]"), "removed"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    if structure in ("qwen", "neox"):
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(stages)
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<|endoftext|>", "<|end", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    if structure == "neox":
        tokenizer.add_tokens([" " * count for count in range(8, 1, -1)])
    if structure == "llama3":
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<|im_start|> $A", special_tokens=[("<|im_start|>", 2)]
        )
    return tokenizer


def record_tokenizers() -> None:
    folder = ROOT / "worker/tokenizer/testdata"
    expected = {}
    for structure in STRUCTURES:
        tokenizer = make_tokenizer(structure)
        tokenizer.save(str(folder / f"{structure}.json"), pretty=False)
        expected[structure] = [{"text": text, "ids": tokenizer.encode(text).ids} for text in TEXTS]
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for model_name in sys.argv[1:] or MODELS:
        record_model(model_name)
    record_tokenizers()
