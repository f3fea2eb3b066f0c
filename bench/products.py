"""Times each kind of matrix product of a training step, in traind and in oneDNN.

`make bench` runs it; docs/performance.md gives the method.
"""

import argparse
import os
import statistics
import subprocess
import time
from dataclasses import astuple, replace
from pathlib import Path

from onednn import OneDnn, Product

TOKENS = 1859
ROUNDS = 3
# Of all repeats in one turn.
FLOPS_PER_TURN = 2e10
# Longer than either library's threads spin after their last work.
PAUSE_SECONDS = 0.25


def layer(name: str, tokens: int, inputs: int, outputs: int) -> dict[str, Product]:
    forward = Product(tokens, outputs, inputs, b_transposed=True)
    backward = Product(tokens, inputs, outputs)
    return {
        f"{name}, forward": forward,
        f"{name}, forward, frozen": replace(forward, packed=True),
        f"{name}, input gradient": backward,
        f"{name}, weight gradient": Product(outputs, inputs, tokens, True, fp32_result=True),
    }


# The sizes are SmolLM2-135M's, but for the last layer's, which are an 8B model's.
CASES = {
    **layer("gate and up", TOKENS, 576, 3072),
    **layer("down", TOKENS, 1536, 576),
    **layer("head", 256, 576, 49152),
    "LoRA, A": Product(TOKENS, 48, 576, b_transposed=True),
    "LoRA, B": Product(TOKENS, 1536, 16, b_transposed=True),
    "LoRA, B's gradient": Product(1536, 16, TOKENS, True, fp32_result=True),
    **layer("4,096 wide", 512, 4096, 4096),
}


def our_seconds(server: subprocess.Popen[str], product: Product, repeats: int) -> list[float]:
    assert server.stdin is not None and server.stdout is not None
    print(*map(int, astuple(product)), repeats, file=server.stdin, flush=True)
    return [float(word) for word in server.stdout.readline().split()]


def compare(server: subprocess.Popen[str], peer: OneDnn, product: Product) -> str:
    flops = 2 * product.rows * product.columns * product.depth
    # The first repeat of a turn warms the caches.
    repeats = 1 + min(50, max(1, round(FLOPS_PER_TURN / flops)))
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours += our_seconds(server, product, repeats)[1:]
        time.sleep(PAUSE_SECONDS)
        try:
            theirs += peer.seconds(product, repeats)[1:]
        except NotImplementedError:
            return f"{flops / statistics.median(ours) / 1e9:8.1f}{'none':>8}{'':7}"
        time.sleep(PAUSE_SECONDS)
    rate, peer_rate = (flops / statistics.median(times) / 1e9 for times in (ours, theirs))
    return f"{rate:8.1f}{peer_rate:8.1f}{rate / peer_rate:7.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("product_seconds")
    parser.add_argument("onednn", type=Path, help="libdnnl.so")
    arguments = parser.parse_args()
    threads = str(len(os.sched_getaffinity(0)))
    os.environ["OMP_NUM_THREADS"] = threads
    peer = OneDnn(arguments.onednn)
    command = [arguments.product_seconds, threads]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout is not None
        print(f"{server.stdout.readline().strip()}; oneDNN {peer.version}")
        print(f"{'GFLOP/s':32}" + "".join(f"{x:>8}  oneDNN  ratio" for x in ("fp32", "bf16")))
        for name, product in CASES.items():
            cells = (compare(server, peer, replace(product, bf16=x)) for x in (False, True))
            print(f"{name:32}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
