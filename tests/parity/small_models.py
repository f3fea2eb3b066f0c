"""A small random model of each family, and what the parity scripts ask of one."""

import copy
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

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
TINY = {**LLAMA, "hidden_size": 16, "intermediate_size": 12, "pad_token_id": 2}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
GEMMA = {**TINY, "head_dim": 8, "query_pre_attn_scalar": 5, "sliding_window": 5}
GEMMA3 = {
    **GEMMA,
    "model_type": "gemma3_text",
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0},
    },
}
MINISTRAL3 = {
    **TINY,
    "model_type": "ministral3",
    "head_dim": 8,
    "max_position_embeddings": 32,
    "rope_parameters": {
        **YARN,
        "original_max_position_embeddings": 8,
        "mscale": 1.0,
        "mscale_all_dim": 0.5,
        "llama_4_scaling_beta": 0.3,
    },
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.5}
QWEN3_5 = {
    **TINY,
    "model_type": "qwen3_5_text",
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 50.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [1, 1, 0],
    },
}
QWEN3_5_MOE = {
    **QWEN3_5,
    **EXPERTS,
    "model_type": "qwen3_5_moe_text",
    "linear_num_value_heads": 2,
    "linear_conv_kernel_dim": 3,
    "moe_intermediate_size": 4,
    "shared_expert_intermediate_size": 8,
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2}
TOWER = {**VISION, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 4}
VISUAL = {**VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 16, "num_position_embeddings": 4}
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
    "gemma2": {
        **GEMMA,
        "model_type": "gemma2",
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gemma3_text": {**GEMMA3, "final_logit_softcapping": 4.0, "attention_bias": True},
    "gemma3": {
        "model_type": "gemma3",
        "text_config": GEMMA3,
        "vision_config": TOWER,
        "mm_tokens_per_image": 4,
    },
    "granite": {
        **TINY,
        "model_type": "granite",
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.4,
        "attention_multiplier": 0.3,
        "logits_scaling": 1.5,
        "mlp_bias": True,
        "tie_word_embeddings": True,
    },
    "ministral": {
        **TINY,
        "model_type": "ministral",
        "head_dim": 4,
        "sliding_window": 4,
        "layer_types": ["full_attention", "sliding_attention"],
    },
    "ministral3": MINISTRAL3,
    "mistral3": {
        "model_type": "mistral3",
        "text_config": MINISTRAL3,
        "vision_config": {**TOWER, "model_type": "pixtral", "head_dim": 4},
        "tie_word_embeddings": False,
    },
    "olmo2": {**TINY, "model_type": "olmo2", "attention_bias": True},
    "olmo3": {
        **TINY,
        "model_type": "olmo3",
        "sliding_window": 6,
        "max_position_embeddings": 512,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
            "full_attention": {**YARN, "original_max_position_embeddings": 128},
        },
    },
    "phi3": {
        **TINY,
        "model_type": "phi3",
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "sliding_window": 20,
        "max_position_embeddings": 48,
        "original_max_position_embeddings": 12,
        "rope_parameters": {
            "rope_type": "longrope",
            "rope_theta": 50.0,
            "partial_rotary_factor": 0.75,
            "short_factor": [1.0, 1.1, 1.3],
            "long_factor": [1.5, 2.0, 4.0],
        },
    },
    "smollm3": {
        **TINY,
        "model_type": "smollm3",
        "no_rope_layer_interval": 2,
        "use_sliding_window": True,
        "sliding_window": 5,
    },
    "mixtral": {
        **TINY,
        **EXPERTS,
        "model_type": "mixtral",
        "intermediate_size": 4,
        "sliding_window": 9,
    },
    "qwen3_moe": {
        **TINY,
        **EXPERTS,
        "model_type": "qwen3_moe",
        "num_hidden_layers": 3,
        "mlp_only_layers": [1],
        "moe_intermediate_size": 4,
        "tie_word_embeddings": True,
    },
    "qwen3_5_text": QWEN3_5,
    "qwen3_5_moe_text": QWEN3_5_MOE,
    "qwen3_5": {
        "model_type": "qwen3_5",
        "text_config": {**QWEN3_5, "tie_word_embeddings": True},
        "vision_config": VISUAL,
        "tie_word_embeddings": True,
    },
    "qwen3_5_moe_fused": {
        "model_type": "qwen3_5_moe",
        "text_config": QWEN3_5_MOE,
        "vision_config": VISUAL,
    },
}


def auto_class(config: Any) -> Any:
    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def save_small_model(name: str, vocabulary: int, folder: Path) -> None:
    torch.manual_seed(0)
    options = copy.deepcopy(MODELS[name])
    options.get("text_config", options).update(
        vocab_size=vocabulary, bos_token_id=0, eos_token_id=1
    )
    config = AutoConfig.for_model(**options)
    model = auto_class(config).from_config(config)
    with torch.no_grad():
        # Fresh norms and biases are ones and zeros, which would hide mistakes.
        for key, parameter in model.named_parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
            # A fresh state forgets within a few tokens, which would hide them too.
            if key.endswith("A_log"):
                parameter.uniform_(-4, 0)
    if name.endswith("sharded_bf16"):
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="10KB")
    elif name.endswith("fused"):
        model.save_pretrained(folder, save_original_format=False)
    else:
        model.to(torch.float16 if name.endswith("fp16") else torch.float32).save_pretrained(folder)


def load(reference: str | Path) -> Any:
    """In fp32, and without dropout."""
    config = AutoConfig.from_pretrained(reference)
    return auto_class(config).from_pretrained(reference, dtype=torch.float32).eval()


def summed_losses(model: Any, ids: list[int], labels: list[int]) -> tuple[Any, Any, Any]:
    """Returns an example's logits, its summed cross-entropy, and that with any balancing loss."""
    coefficient = getattr(model.config.get_text_config(), "router_aux_loss_coef", None)
    options = {} if coefficient is None else {"output_router_logits": True}
    output = model(input_ids=torch.tensor([ids]), use_cache=False, **options)
    targets = torch.tensor(labels[1:])
    loss = torch.nn.functional.cross_entropy(output.logits[0, :-1], targets, reduction="sum")
    balancing = 0 if coefficient is None else coefficient * output.aux_loss * (targets >= 0).sum()
    return output.logits[0].detach(), loss.detach(), loss + balancing


def add_adapter(model: Any, rank: int, alpha: int) -> Any:
    transposed = model.config.model_type == "gpt2"
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,
        target_modules="all-linear",
        fan_in_fan_out=transposed,
    )
    if hasattr(model.config, "vision_config"):
        config.exclude_modules = r".*(vision_tower|multi_modal_projector|visual)\..*"
    return get_peft_model(model, config).eval()


def gradients(model: Any) -> dict[str, torch.Tensor]:
    """Under the names that the files have."""
    head = "embed_out" if model.config.model_type == "gpt_neox" else "lm_head"
    return {
        name.replace(".default.", ".").replace("lm_head", head): parameter.grad
        for name, parameter in model.named_parameters()
        if parameter.grad is not None
    }
