"""Writes a Llama with random weights, in bf16: random_llama.py FOLDER DEVICE CONFIG_AS_JSON."""

import json
import sys
from typing import Any

import torch
import transformers


def main() -> None:
    folder, device, config = sys.argv[1:]
    torch.manual_seed(0)
    with torch.device(device):
        model: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**json.loads(config)))
    model.to(torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    main()
