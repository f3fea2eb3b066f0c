"""Stands in for PyTorch, with made-up GPUs of 80 GiB. stand_in_program.py describes $STAND_IN."""

import json
import os
import time
from pathlib import Path

STATE = Path(os.environ["STAND_IN"])
FAULTS = json.loads((STATE / "faults").read_text())
TOTAL = 80 << 30
uint8 = None


def hang_if_told(where):
    if FAULTS.get(where) == "hang":
        with open(STATE / "pids", "a") as file:
            print(os.getpid(), file=file)
        time.sleep(600)


class cuda:
    reading = None

    @staticmethod
    def device_count():
        hang_if_told("device_count")
        return int(os.environ["STAND_IN_GPUS"])

    @staticmethod
    def get_device_name(index):
        return f"Card {index}"

    @staticmethod
    def mem_get_info(index):
        # The caller is back for more, so it has dealt with the last reading.
        with open(STATE / "seen", "a") as file:
            print(cuda.reading, file=file)
        cuda.reading = int((STATE / "used").read_text().split()[-1])
        return TOTAL - cuda.reading, TOTAL


def empty(size, **_):
    (STATE / "filled").write_text(str(size))
    return range(size)


hang_if_told("import torch")
