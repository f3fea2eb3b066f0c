"""Prints PyTorch's rates of matrix products, in FLOP/s, as a JSON object by library.

Each is the median over repeats, for the best of a few large shapes.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

SECONDS_PER_SHAPE = 0.4
SHAPES = {
    "cpu": [(1024, 576, 3072), (1024, 1536, 1536), (2048, 2048, 2048)],
    "cuda": [(4096, 4096, 4096), (8192, 2048, 16384), (8192, 8192, 8192)],
}


def median_seconds(product: Callable[[], object], device: str) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < SECONDS_PER_SHAPE:
        start = time.perf_counter()
        product()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def measure(device: str) -> dict[str, float]:
    rates: dict[str, float] = {}
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    for rows, depth, columns in SHAPES[device]:
        a, b, c = (
            torch.randn(shape, device=device, dtype=dtype)
            for shape in [(rows, depth), (columns, depth), (rows, columns)]
        )
        products = {"torch.mm": partial(torch.mm, a, b.t(), out=c)}
        if device == "cpu":
            products["oneDNN"] = partial(torch._C._nn.mkldnn_linear, a.to_mkldnn(), b.to_mkldnn())
        for name, product in products.items():
            rate = 2 * rows * depth * columns / median_seconds(product, device)
            rates[name] = max(rate, rates.get(name, 0))
    return rates


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
