"""A small random model of each family, and what the parity scripts ask of one."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

LLAMA = {
    "model_type": "llama",
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
NEOX = {
    "model_type": "gpt_neox",
    "hidden_size": 16,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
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
    "mistral": {
        **LLAMA,
        "model_type": "mistral",
        "sliding_window": 5,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 2.0},
    },
    "qwen2_fp16": {
        **LLAMA,
        "model_type": "qwen2",
        "hidden_size": 32,
        "use_sliding_window": True,
        "sliding_window": 6,
        "max_window_layers": 1,
        "max_position_embeddings": 512,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    },
    "qwen3": {**LLAMA, "model_type": "qwen3", "head_dim": 8, "tie_word_embeddings": True},
    "gpt_neox": {**NEOX, "rotary_pct": 0.5},
    "gpt_neox_sequential": {
        **NEOX,
        "rotary_pct": 1.0,
        "use_parallel_residual": False,
        "attention_bias": False,
        "hidden_act": "gelu_fast",
    },
}


def save_small_model(name: str, vocabulary: int, folder: Path) -> None:
    torch.manual_seed(0)
    options = MODELS[name]
    config = AutoConfig.for_model(vocab_size=vocabulary, bos_token_id=0, eos_token_id=1, **options)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Fresh norms and biases are ones and zeros, which would hide mistakes.
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    if name.endswith("sharded_bf16"):
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="10KB")
    else:
        model.to(torch.float16 if name.endswith("fp16") else torch.float32).save_pretrained(folder)


def load(reference: str | Path) -> Any:
    """In fp32, and without dropout."""
    return AutoModelForCausalLM.from_pretrained(reference, dtype=torch.float32).eval()


def add_adapter(model: Any, rank: int, alpha: int) -> Any:
    transposed = model.config.model_type == "gpt2"
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,
        target_modules="all-linear",
        fan_in_fan_out=transposed,
    )
    return get_peft_model(model, config).eval()


def gradients(model: Any) -> dict[str, torch.Tensor]:
    """Under the names that the files have."""
    head = "embed_out" if model.config.model_type == "gpt_neox" else "lm_head"
    return {
        name.replace(".default.", ".").replace("lm_head", head): parameter.grad
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }
