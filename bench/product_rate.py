"""Measures the rates of matrix products: product_rate.py DEVICE PRECISION...

It prints one JSON object, with the GPU's name and the FLOP/s by precision and library. Each rate
is the median over repeats, for the best of a few large shapes.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy
import torch

SECONDS_PER_SHAPE = 0.25
SHAPES = {
    "cpu": [(1024, 576, 3072), (1024, 1536, 1536), (2048, 2048, 1024)],
    "cuda": [(4096, 4096, 4096), (8192, 2048, 16384), (8192, 8192, 8192)],
}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def median_seconds(product: Callable[[], object], device: str) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < SECONDS_PER_SHAPE:
        start = time.perf_counter()
        product()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def products(
    a: torch.Tensor, b: torch.Tensor, c: torch.Tensor
) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each library's way to multiply `a` by the transpose of `b`."""
    yield "torch.mm", partial(torch.mm, a, b.t(), out=c)
    if a.is_cuda:
        return
    onednn = torch.ops.mkldnn
    if a.dtype == torch.float32 or onednn._is_mkldnn_bf16_supported():
        packed = onednn._reorder_linear_weight(b, len(a))
        yield "oneDNN", partial(onednn._linear_pointwise, a, packed, None, "none", [], "")
    if a.dtype == torch.float32:
        yield "NumPy", partial(numpy.matmul, a.numpy(), b.numpy().T, out=c.numpy())


def measure(device: str, precision: str) -> dict[str, float]:
    timed: dict[str, list[tuple[int, Callable[[], object]]]] = {}
    for rows, depth, columns in SHAPES[device]:
        a, b, c = (
            torch.randn(shape, device=device, dtype=DTYPES[precision])
            for shape in [(rows, depth), (columns, depth), (rows, columns)]
        )
        for library, product in products(a, b, c):
            timed.setdefault(library, []).append((2 * rows * depth * columns, product))
    # One library after the other, because the idle threads of each spin for a while.
    return {
        library: max(flops / median_seconds(product, device) for flops, product in shapes)
        for library, shapes in timed.items()
    }


def main() -> None:
    device, *precisions = sys.argv[1:]
    rates = {precision: measure(device, precision) for precision in precisions}
    gpu = torch.cuda.get_device_name() if device == "cuda" else None
    print(json.dumps({"gpu": gpu, "rates": rates}))


if __name__ == "__main__":
    main()
