"""Trains each recipe of tests/import/testdata/trl with TRL's own script, and imported with traind.

Run it with `make parity`. With --record, it rewrites TRL's losses and first adapters there, for
tests/import/test_import_parity.py.
"""

import argparse
import contextlib
import sys
import uuid
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from trl.scripts import dpo, sft

sys.path.append(str(Path(__file__).resolve().parents[1] / "import"))
from recipe_cases import TOLERANCE, compare


def losses_of_trl(name: str, folder: Path) -> list[float]:
    """Leaves the adapter with which TRL began in the folder."""
    losses: list[float] = []
    train = transformers.Trainer.train

    def watch(trainer: Any, **options: Any) -> None:
        if hasattr(trainer.model, "peft_config"):
            trainer.model.save_pretrained(folder / f"{name}_adapter")
        trainer.remove_callback(transformers.PrinterCallback)
        train(trainer, **options)
        losses.extend(line["loss"] for line in trainer.state.log_history if "loss" in line)

    script = dpo if name == "dpo" else sft
    transformers.set_seed(0)
    # This version of `datasets` fails to pickle a table for the fingerprint of its cache.
    with (
        contextlib.chdir(folder),
        mock.patch.object(transformers.Trainer, "train", watch),
        mock.patch("datasets.fingerprint.Hasher.hash", lambda *_: uuid.uuid4().hex),
        mock.patch("datasets.config.HF_DATASETS_CACHE", folder / "cache"),
    ):
        words = ["--config", f"{name}.yaml", "--disable_tqdm", "true"]
        script.main(*script.make_parser().parse_args_and_config(words))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true")
    record = parser.parse_args().record
    transformers.logging.set_verbosity_error()
    # The model is too small for more.
    torch.set_num_threads(1)
    worst = compare("trl", losses_of_trl, record)
    if worst > TOLERANCE:
        sys.exit(f"A loss is {worst:.1e} from TRL's")


if __name__ == "__main__":
    main()
