"""Trains with Transformers on given steps, as one of the peers of training.py.

It prints one JSON object: each step's loss and seconds, and the peak memory. With
WORLD_SIZE set, it is one rank of DDP.
"""

import argparse
import json
import os
import resource
import time
from pathlib import Path
from typing import Any

import torch
import transformers

NO_LABEL = -100

Example = dict[str, list[int]]


def padded(examples: list[Example]) -> dict[str, list[list[int]]]:
    width = max(len(example["input_ids"]) for example in examples)

    def pad(values: list[int], filler: int) -> list[int]:
        return values + [filler] * (width - len(values))

    return {
        "input_ids": [pad(example["input_ids"], 0) for example in examples],
        "labels": [pad(example["labels"], NO_LABEL) for example in examples],
        "attention_mask": [pad([1] * len(example["labels"]), 0) for example in examples],
    }


def flattened(examples: list[Example]) -> dict[str, list[list[int]]]:
    """One row. Transformers finds the examples' borders in the positions."""
    return {
        "input_ids": [[token for example in examples for token in example["input_ids"]]],
        "labels": [[label for example in examples for label in example["labels"]]],
        "position_ids": [[i for example in examples for i in range(len(example["labels"]))]],
    }


def train(arguments: argparse.Namespace) -> dict[str, Any]:
    device: str = arguments.device
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model,
        dtype=torch.float32,
        attn_implementation="flex_attention" if arguments.flex else "sdpa",
    )
    model.to(device).train()
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=arguments.learning_rate, weight_decay=0, fused=True
    )
    if ranks > 1:
        torch.distributed.init_process_group(
            "gloo", init_method=Path(arguments.meeting).as_uri(), rank=rank, world_size=ranks
        )
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    steps: list[list[Example]] = json.loads(Path(arguments.steps).read_text())
    if arguments.compile:
        lengths = {sum(len(example["labels"]) for example in step) for step in steps}
        model = torch.compile(model, dynamic=len(lengths) > 1)

    collate = padded if arguments.padded else flattened
    losses, seconds = [], []
    for step in steps:
        trained = sum(label != NO_LABEL for example in step for label in example["labels"])
        batch = {k: torch.tensor(v, device=device) for k, v in collate(step[rank::ranks]).items()}
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            # DDP takes the mean of the ranks' gradients.
            loss = model(**batch, use_cache=False, num_items_in_batch=trained / ranks).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss = loss.detach()
        if ranks > 1:
            torch.distributed.all_reduce(loss)
        losses.append(loss.item() / ranks)
        seconds.append(time.perf_counter() - start)
    if ranks > 1:
        torch.distributed.destroy_process_group()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else resident
    return {"losses": losses, "seconds": seconds, "peak_bytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("steps", help="a JSON file with a list of examples for each step")
    parser.add_argument("--device", required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--padded", action="store_true")
    parser.add_argument("--flex", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--meeting", help="a new file, through which DDP's ranks meet")
    print(json.dumps(train(parser.parse_args())))


if __name__ == "__main__":
    main()
