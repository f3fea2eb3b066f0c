"""Trains a model with Transformers, or with PEFT, as one of the peers of training.py.

It prints one JSON object: each step's loss and seconds, and the peak memory. With
WORLD_SIZE set, it is one rank of DDP or of FSDP2.

Every form is as fast as we know how to make it. Only trained positions go through the output
head, no mask is built where causal attention needs none, the optimizer is fused, and
compilation is never timed.
"""

import argparse
import contextlib
import json
import os
import re
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

NO_LABEL = -100
# Transformers builds no mask for an attention function that it does not know.
ATTENTION = {"padded": "causal", "flattened": "sdpa", "varlen": "varlen", "flex": "flex_attention"}

Example = dict[str, list[int]]


def varlen_attention(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    mask: None,
    *,
    rows: Any,
    places: Any,
    **keys: Any,
) -> tuple[Any, None]:
    """Attends within each example of a flattened row, as flash_attention_2 does on a GPU.

    `rows` has each example's positions in the row, padded to one width, and `places` says where
    each position is in `rows`.
    """
    padded = [heads[0].transpose(0, 1)[rows].transpose(1, 2) for heads in (query, key, value)]
    output, _ = sdpa_attention_forward(module, *padded, mask, **keys)
    return output.flatten(0, 1).index_select(0, places)[None], None


def collate(examples: list[Example], layout: str) -> dict[str, Any]:
    """The decoder's inputs, the flat positions that predict a trained token, and those tokens."""
    lengths = torch.tensor([len(example["labels"]) for example in examples])
    ids = [torch.tensor(example["input_ids"]) for example in examples]
    targets = [torch.tensor([*example["labels"][1:], NO_LABEL]) for example in examples]
    if layout == "padded":
        # No real token attends to padding on its right, so there is no attention_mask.
        batch = {"input_ids": torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)}
        flat = torch.nn.utils.rnn.pad_sequence(targets, True, NO_LABEL).flatten()
    else:
        # Transformers finds the examples' borders in the positions.
        positions = torch.cat([torch.arange(len(each)) for each in ids])
        batch = {"input_ids": torch.cat(ids)[None], "position_ids": positions[None]}
        flat = torch.cat(targets)
    if layout == "varlen":
        columns = torch.arange(int(lengths.max()))
        starts = lengths.cumsum(0) - lengths
        batch["rows"] = (starts[:, None] + columns).clamp(max=len(flat) - 1)
        batch["places"] = (columns < lengths[:, None]).flatten().nonzero()[:, 0]
    trained = (flat != NO_LABEL).nonzero()[:, 0]
    return batch | {"trained": trained, "targets": flat[trained]}


def head_loss(hidden: Any, weight: Any, targets: Any) -> Any:
    logits = torch.nn.functional.linear(hidden, weight).float()
    return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")


class SummedLoss(torch.nn.Module):  # type: ignore[misc]
    """As with `logits_to_keep`, but each row of a padded batch keeps positions of its own."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.head_loss = head_loss

    def compile_layers(self, dynamic: bool) -> None:
        """The layers share one graph, which compiles many times faster than the whole model."""
        for layer in self.model.model.layers:
            if hasattr(layer, "linear_attn") and layer.linear_attn.A_log.is_cpu:
                # The C++ that Inductor writes for Qwen3.5's linear attention does not compile.
                layer.linear_attn.forward = torch.compiler.disable(layer.linear_attn.forward)
            layer.compile(dynamic=dynamic)
        self.head_loss = torch.compile(head_loss, dynamic=dynamic)

    def forward(self, trained: Any, targets: Any, **inputs: Any) -> Any:
        hidden = self.model.model(**inputs, use_cache=False).last_hidden_state
        hidden = hidden.flatten(0, 1).index_select(0, trained)
        return self.head_loss(hidden, self.model.lm_head.weight, targets)


def load_model(arguments: argparse.Namespace, scope: contextlib.ExitStack) -> SummedLoss:
    transformers.AttentionInterface.register("causal", sdpa_attention_forward)
    transformers.AttentionInterface.register("varlen", varlen_attention)
    # Autocast needs fp32 only for the weights that are trained.
    in_bf16 = arguments.precision == "bf16" or (
        arguments.precision == "autocast" and arguments.lora
    )
    keys: dict[str, Any] = {"dtype": torch.bfloat16 if in_bf16 else torch.float32}
    if arguments.experts:
        keys["experts_implementation"] = arguments.experts
    if arguments.nf4:
        keys["device_map"] = arguments.device
        keys["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=keys["dtype"]
        )
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, attn_implementation=ATTENTION[arguments.layout], **keys
    )
    if arguments.lora:
        import peft

        config = peft.LoraConfig(
            r=arguments.lora["r"],
            lora_alpha=arguments.lora["alpha"],
            lora_dropout=arguments.lora["dropout"],
            target_modules=arguments.lora["target_modules"],
        )
        # This puts the adapters into `model`.
        peft.get_peft_model(model, config, autocast_adapter_dtype=arguments.precision != "bf16")
        # Or each input would be copied to fp32, for autocast to copy it back.
        scope.enter_context(peft.helpers.disable_input_dtype_casting(model))
    return SummedLoss(model.to(arguments.device).train())


def shard(model: SummedLoss, arguments: argparse.Namespace, ranks: int) -> None:
    """With `keep`, FSDP2 holds all weights from the forward to the backward pass."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    keys = {
        "mesh": init_device_mesh(arguments.device, (ranks,)),
        "reshard_after_forward": arguments.fsdp == "reshard",
    }
    if arguments.precision == "autocast":
        keys["mp_policy"] = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    for module in [*model.model.model.layers, model]:
        fully_shard(module, **keys)


def compiled_graphs() -> int:
    return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])


def peak_bytes(device: str) -> int:
    if device == "cuda":
        return int(torch.cuda.max_memory_allocated())
    # getrusage would count what the parent held before the exec.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def train(arguments: argparse.Namespace, scope: contextlib.ExitStack) -> dict[str, Any]:
    device: str = arguments.device
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    torch.manual_seed(0)
    steps: list[list[Example]] = json.loads(Path(arguments.steps).read_text())
    batches = [
        {name: value.to(device) for name, value in collate(own, arguments.layout).items()}
        for own in (step[rank::ranks] for step in steps)
    ]
    model: Any = load_model(arguments, scope)
    if arguments.compile:
        # Padding all steps to one shape would add far more work than fixed shapes save.
        shapes = {tuple(value.shape for value in batch.values()) for batch in batches}
        model.compile_layers(dynamic=len(shapes) > 1)
    if ranks > 1:
        torch.distributed.init_process_group(
            "gloo", init_method=Path(arguments.meeting).as_uri(), rank=rank, world_size=ranks
        )
        scope.callback(torch.distributed.destroy_process_group)
        if arguments.fsdp:
            shard(model, arguments, ranks)
        else:
            model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        parameters, lr=arguments.learning_rate, weight_decay=0, fused=True
    )

    def compute_gradients(batch: dict[str, Any], trained: int) -> Any:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=arguments.precision == "autocast"):
            # DDP takes the mean of the ranks' gradients.
            loss = model(**batch) * (ranks / trained)
        loss.backward()
        return loss.detach()

    if device == "cuda":
        # Libraries choose their kernels anew for each shape, which a long job soon has behind it.
        for batch in batches:
            compute_gradients(batch, 1).item()
    losses: list[float] = []
    seconds = []
    for step, batch in zip(steps, batches, strict=True):
        trained = sum(label != NO_LABEL for example in step for label in example["labels"][1:])
        graphs, start = compiled_graphs(), time.perf_counter()
        loss = compute_gradients(batch, trained)
        # The first step is never timed. A later one that compiled starts again.
        if losses and ranks == 1 and compiled_graphs() != graphs:
            start = time.perf_counter()
            loss = compute_gradients(batch, trained)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        if ranks > 1:
            torch.distributed.all_reduce(loss)
        losses.append(loss.item() / ranks)
        seconds.append(time.perf_counter() - start)
    return {"losses": losses, "seconds": seconds, "peak_bytes": peak_bytes(device)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("steps", help="a JSON file with a list of examples for each step")
    parser.add_argument("--device", required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--precision", required=True, choices=["fp32", "autocast", "bf16"])
    parser.add_argument("--layout", required=True, choices=ATTENTION)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--lora", type=json.loads, help="a spec's model.lora, as JSON")
    parser.add_argument("--nf4", action="store_true", help="load the base with bitsandbytes")
    parser.add_argument("--experts", help="Transformers' experts_implementation")
    parser.add_argument("--fsdp", choices=["reshard", "keep"], help="use FSDP2 instead of DDP")
    parser.add_argument("--meeting", help="a new file, through which DDP's ranks meet")
    with contextlib.ExitStack() as scope:
        print(json.dumps(train(parser.parse_args(), scope)))


if __name__ == "__main__":
    main()
