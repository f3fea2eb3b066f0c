"""llama.cpp gives traind's logits for every family, and what it would run wrongly is refused."""

import re

import numpy as np
import pytest
from exporting import (
    ROOT,
    export,
    our_logits,
    quickly,
    recorded_adapter,
    recorded_model,
    refusal,
    their_logits,
)

# It is longer than the sliding windows, and within GPT-2's positions.
TEXT = "thequickbrownfox,jumps0ver.9it"
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
YARN["original_max_position_embeddings"] = 128
PLAIN = {"rope_type": "default", "rope_theta": 100.0}
LONGROPE = {"rope_type": "longrope", "rope_theta": 50.0, "partial_rotary_factor": 0.75}
LONGROPE |= {"short_factor": [1.0, 1.1, 1.3], "long_factor": [1.5, 2.0, 4.0]}


def without_biases(tensors):
    return {name: values for name, values in tensors.items() if not name.endswith("_proj.bias")}


def with_layers(*layers):
    """Layer i becomes the recorded layers[i]."""

    def edit(tensors):
        kept = {name: values for name, values in tensors.items() if ".layers." not in name}
        for new, old in enumerate(layers):
            part = f".layers.{old}."
            kept |= {k.replace(part, f".layers.{new}."): v for k, v in tensors.items() if part in k}
        return kept

    return edit


def with_narrow_keys(tensors):
    """Gives a delta net's keys the width of its values.

    It also enlarges them. llama.cpp places the epsilon of their norm differently, which shows
    in heads as short and small as these.
    """
    return {k: 4 * v[8:] if re.search("in_proj_qkv|conv1d", k) else v for k, v in tensors.items()}


GEMMA = {"query_pre_attn_scalar": 8}
GEMMA3 = GEMMA | {"attention_bias": False, "edit": without_biases}
OLMO3 = {"rope_parameters": {"sliding_attention": PLAIN, "full_attention": YARN}}
PHI3 = {"sliding_window": None, "rope_parameters": LONGROPE}
PHI3 |= {"max_position_embeddings": 1024, "original_max_position_embeddings": 256}
QWEN2 = {"use_sliding_window": False, "layer_types": None}
QWEN3_MOE = {"num_hidden_layers": 2, "mlp_only_layers": [], "edit": with_layers(0, 2)}
QWEN3_5 = {"linear_key_head_dim": 4, "edit": with_narrow_keys}
SMOLLM3 = {"num_hidden_layers": 4, "no_rope_layers": [1, 1, 1, 0], "layer_types": None}
SMOLLM3 |= {"use_sliding_window": False, "edit": with_layers(0, 1, 1, 0)}

# Each case has a recorded model, and the changes that make it like the published ones.
CASES = {
    "gemma2": ("gemma2", GEMMA),
    "gemma3": ("gemma3", GEMMA),
    "gemma3_text": ("gemma3_text", GEMMA3),
    "gpt2": ("gpt2", {"flags": ["--context-length", "31"]}),
    "gpt_neox": ("gpt_neox", {}),
    "granite": ("granite", {}),
    "llama": ("llama_sharded_bf16", {}),
    "ministral": ("ministral", {"sliding_window": 256, "flags": ["--context-length", "256"]}),
    "ministral3": ("ministral3", {}),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral3": ("mistral3", {}),
    "mixtral": ("mixtral", {"sliding_window": None}),
    "olmo2": ("olmo2", {"attention_bias": False, "edit": without_biases}),
    "olmo3": ("olmo3", OLMO3),
    "phi3": ("phi3", PHI3 | {"flags": ["--context-length", "256"]}),
    "qwen2": ("qwen2_fp16", QWEN2),
    "qwen3": ("qwen3", {}),
    "qwen3_5": ("qwen3_5", QWEN3_5),
    "qwen3_5_moe": ("qwen3_5_moe_fused", QWEN3_5),
    "qwen3_5_moe_text": ("qwen3_5_moe_text", QWEN3_5),
    "qwen3_5_text": ("qwen3_5_text", QWEN3_5),
    "qwen3_moe": ("qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True}),
    "smollm3": ("smollm3", SMOLLM3),
    "gpt_neox-sequential": ("gpt_neox", {"use_parallel_residual": False}),
    "llama-unusual-yarn": ("llama_tied", {"rope_parameters": YARN | {"truncate": False}}),
}


def test_every_family_has_a_case():
    table = (ROOT / "worker/model/families/families.h").read_text()
    assert set(re.findall(r'^    \{"(\w+)"', table, re.MULTILINE)) == {
        case.split("-")[0] for case in CASES
    }


def error_of(model, file):
    """The largest difference of a logit, as a share of the logits' deviation."""
    ids, theirs = their_logits(file, TEXT)
    assert len(ids) == len(TEXT)
    ours = our_logits(model, ids)
    error = np.abs(theirs - ours).max() / ours.std()
    print(f"error of {file.name}: {error:.1e}")
    return error


@pytest.mark.parametrize("case", quickly(CASES, -2))
def test_llama_cpp_gives_our_logits(case, tmp_path):
    name, changes = CASES[case]
    changes = dict(changes)
    flags = changes.pop("flags", [])
    model = recorded_model(name, tmp_path / "model", **changes)
    if changes.get("edit") in (None, without_biases):
        model = recorded_adapter(name, model, tmp_path / "adapter")
    export(model, tmp_path / f"{case}.gguf", "--dtype", "fp32", *flags)
    # llama.cpp takes GELU from a table in fp16.
    limit = 1e-2 if case.startswith(("gemma", "gpt")) else 1e-4
    assert error_of(model, tmp_path / f"{case}.gguf") < limit


@pytest.mark.parametrize(("dtype", "limit"), [("fp16", 1e-2), ("bf16", 8e-2)])
def test_16_bits_are_within_their_precision(dtype, limit, tmp_path):
    model = recorded_model("llama_tied", tmp_path / "model")
    export(model, tmp_path / f"{dtype}.gguf", "--dtype", dtype)
    assert error_of(model, tmp_path / f"{dtype}.gguf") < limit


REFUSED = [
    ("sliding_window", "mistral", {}),
    ("rope_scaling", "phi3", PHI3),
    ("sliding_window", "qwen2_fp16", {}),
    ("sliding_window", "phi3", {}),
    ("rope_scaling", "qwen3", {"rope_parameters": YARN | {"beta_fast": 2}}),
    ("rope_scaling", "gemma2", GEMMA | {"rope_parameters": YARN}),
    ("rope_parameters.sliding_attention", "olmo3", {}),
    ("layer_types", "gemma2", {"layer_types": ["full_attention", "sliding_attention"]}),
    ("layer_types", "gemma3_text", GEMMA3 | {"layer_types": None}),
    ("query_pre_attn_scalar", "gemma2", {}),
    ("attn_logit_softcapping", "gemma2", {"attn_logit_softcapping": None}),
    ("attention_bias", "olmo2", {}),
    ("attention_bias", "gpt_neox_sequential", {}),
    ("hidden_act", "llama_tied", {"hidden_act": "relu"}),
    ("no_rope_layers", "smollm3", QWEN2),
    ("mlp_only_layers", "qwen3_moe", {}),
    ("norm_topk_prob", "qwen3_moe", QWEN3_MOE),
    ("linear_value_head_dim", "qwen3_5_text", {}),
]
REFUSED = quickly(REFUSED, 2)


@pytest.mark.parametrize(
    ("key", "name", "changes"), REFUSED, ids=[f"{r[1]}-{r[0]}" for r in REFUSED]
)
def test_what_llama_cpp_would_run_wrongly_is_refused_by_name(key, name, changes, tmp_path):
    model = recorded_model(name, tmp_path / "model", **changes)
    assert f"cannot export to GGUF: {key}" in refusal(model, tmp_path / "out.gguf")
