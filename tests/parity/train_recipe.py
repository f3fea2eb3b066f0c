"""Trains NAME.yaml with Axolotl or LLaMA-Factory, for check_import_others.py.

It writes NAME_losses.json, and the adapter with which a LoRA recipe began as NAME_adapter.
"""

import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers


class Watcher(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        self.name = name
        self.losses: list[float] = []

    def on_train_begin(self, *_: Any, model: Any, **__: Any) -> None:
        if hasattr(model, "peft_config"):
            model.save_pretrained(f"{self.name}_adapter")

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "loss" in logs:
            self.losses.append(logs["loss"])


def main() -> None:
    trainer, name = sys.argv[1:]
    # The model is too small for more.
    torch.set_num_threads(1)
    transformers.set_seed(0)
    watcher = Watcher(name)
    sys.argv[1:] = [f"{name}.yaml"]
    callbacks = [transformers.DefaultFlowCallback, watcher]
    with mock.patch("transformers.trainer.DEFAULT_CALLBACKS", callbacks):
        if trainer == "axolotl":
            from axolotl.cli.train import do_cli

            do_cli(sys.argv[1])
        else:
            from llamafactory.train.tuner import run_exp

            run_exp()
    Path(f"{name}_losses.json").write_text(json.dumps(watcher.losses))


if __name__ == "__main__":
    main()
