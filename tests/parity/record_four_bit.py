"""Saves some of record.py's models in 4 bits, with the results of PEFT on them.

`make record` runs it after record.py. Each goes into the folder `four_bit` of its model.
"""

import json
import shutil
from typing import Any

import torch
from bitsandbytes.backends.default.ops import _dequantize_4bit_compute
from bitsandbytes.functional import get_4bit_type
from four_bit_models import load_in_4_bits
from peft import PeftModel
from record import ROOT, record_results

NF4 = {"bnb_4bit_quant_type": "nf4"}
CHECKPOINTS: dict[str, dict[str, Any]] = {
    # Its weights are stored transposed.
    "gpt2": NF4,
    # This is how most published checkpoints are made. One of the fused projections stays whole.
    "llama_tied": {
        **NF4,
        "bnb_4bit_use_double_quant": True,
        "bnb_4bit_quant_storage": torch.bfloat16,
        "llm_int8_skip_modules": ["lm_head", "model.layers.1.self_attn.k_proj"],
    },
    # A list without the head has that quantised too.
    "mistral": {"bnb_4bit_quant_type": "fp4", "llm_int8_skip_modules": ["down_proj"]},
}


def dequantize(codes: Any, absmax: Any, blocksize: int, kind: str, shape: Any, dtype: Any) -> Any:
    """Calls the portable dequantiser of bitsandbytes.

    The one that it has for AVX-512 takes the wrong scales if a block spans two rows, as in these
    narrow models.
    """
    levels = get_4bit_type(kind, device="cpu")
    flat = codes.view(torch.uint8).flatten()
    return _dequantize_4bit_compute(flat, absmax, levels, blocksize, shape, dtype)


def main() -> None:
    library = torch.library.Library("bitsandbytes", "IMPL")
    library.impl("dequantize_4bit", dequantize, "CPU", allow_override=True)
    for name, options in CHECKPOINTS.items():
        base = ROOT / "worker/model/testdata" / name
        folder = base / "four_bit"
        shutil.rmtree(folder, ignore_errors=True)
        model = load_in_4_bits(base, **options)
        model.save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        adapted = PeftModel.from_pretrained(model, base / "adapter", is_trainable=True)
        examples = json.loads((base / "examples.json").read_text())["examples"]
        record_results(adapted.train(), examples, folder)


if __name__ == "__main__":
    main()
