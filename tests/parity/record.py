"""Records Transformers' and tokenizers' results, so that the tests need no Python.

Run it with `make record`. It rewrites worker/model/testdata and
worker/tokenizer/testdata.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]

VOCABULARY = 41
LLAMA = {
    "model_type": "llama",
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
MODELS: dict[str, dict[str, Any]] = {
    "gpt2": {"model_type": "gpt2", "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32},
    "llama_tied": {**LLAMA, "tie_word_embeddings": True, "pad_token_id": 2},
    "llama_sharded_bf16": {
        **LLAMA,
        "head_dim": 8,
        "attention_bias": True,
        "mlp_bias": True,
        "max_position_embeddings": 64,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 50.0,
            "factor": 4.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
}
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


def record_model(name: str, options: dict[str, Any]) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=1, **options)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Fresh norms and biases are ones and zeros, which would hide mistakes.
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    folder = ROOT / "worker/model/testdata" / name
    shutil.rmtree(folder, ignore_errors=True)
    if name.endswith("sharded_bf16"):
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="10KB")
    else:
        model.save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()

    examples, logits, losses = [], [], []
    for length, untrained in EXAMPLES:
        tokens = torch.randint(VOCABULARY, (1, length))
        tokens[0, 0] = 2  # The padding token, where there is one.
        labels = tokens.clone()
        labels[0, :untrained] = -100
        output = model(input_ids=tokens, labels=labels)
        examples.append({"tokens": tokens[0].tolist(), "labels": labels[0].tolist()})
        logits.append(output.logits[0].detach())
        losses.append(output.loss * (length - untrained))
    loss = torch.stack(losses).sum()
    loss.backward()
    tensors = {key: parameter.grad for key, parameter in model.named_parameters()}
    tensors |= {"logits": torch.cat(logits), "loss": loss.detach().reshape(1)}
    save_file(tensors, folder / "expected.safetensors")
    (folder / "examples.json").write_text(json.dumps({"examples": examples}) + "\n")


def make_sentence_piece(structure: str, corpus: list[str]) -> Tokenizer:
    """Llama 2's or Mistral's structure, or one with neither byte fallback nor their schemes."""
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
    if structure == "mistral":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    return Tokenizer.from_str(tokenizer.to_str())


def make_tokenizer(structure: str) -> Tokenizer:
    """A small tokenizer with the components of a well-known one."""
    corpus = [(ROOT / "examples/data/prose.txt").read_text()] + 20 * TEXTS
    if structure in ("llama2", "mistral", "metaspace"):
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
    for model_name, model_options in MODELS.items():
        record_model(model_name, model_options)
    record_tokenizers()
