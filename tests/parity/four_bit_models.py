"""Loads models in 4 bits with bitsandbytes, for the comparisons with QLoRA."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig


def load_in_4_bits(reference: str | Path, **options: Any) -> Any:
    """Computes in fp32, without dropout. `options` are those of BitsAndBytesConfig.

    A checkpoint that is already in 4 bits takes no options.
    """
    keys = {}
    if options:
        keys["quantization_config"] = BitsAndBytesConfig(load_in_4bit=True, **options)
    model = AutoModelForCausalLM.from_pretrained(
        reference, dtype=torch.float32, device_map="cpu", **keys
    )
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    # Outside training, bitsandbytes multiplies in bf16 on some processors.
    return model.train()
