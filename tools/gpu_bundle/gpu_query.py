"""Asks the driver through PyTorch. It is a program of its own, because either may hang.

gpu_query.py names        prints the GPUs' names, as JSON
gpu_query.py watch        prints GPU 0's used bytes, and again whenever they reach a new high
gpu_query.py fill BYTES   takes all of GPU 0's free memory but BYTES, and then prints what it took

The last two go on until they are killed.
"""

import json
import signal
import sys
import time

import torch


def watch() -> None:
    highest = -1
    while True:
        # This is cudaMemGetInfo, which counts every process's context, and NCCL's buffers.
        free, total = torch.cuda.mem_get_info(0)
        if total - free > highest:
            highest = total - free
            print(highest, flush=True)
        time.sleep(0.005)


def fill(bytes_to_leave: int) -> None:
    free, _ = torch.cuda.mem_get_info(0)
    taken = torch.empty(max(0, free - bytes_to_leave), dtype=torch.uint8, device="cuda:0")
    print(len(taken), flush=True)
    signal.pause()


def main() -> None:
    match sys.argv[1:]:
        case ["names"]:
            count = torch.cuda.device_count()
            print(json.dumps([torch.cuda.get_device_name(index) for index in range(count)]))
        case ["watch"]:
            watch()
        case ["fill", bytes_to_leave]:
            fill(int(bytes_to_leave))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
