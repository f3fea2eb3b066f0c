"""Sets up TRL's trainer for one of traind's objectives, so that it reads its data in order."""

import uuid
from typing import Any
from unittest import mock

import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer, SFTConfig, SFTTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

# For each objective: the trainer, its config, and the keys that select the objective.
TRAINERS: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "sft": (SFTTrainer, SFTConfig, {}),
    "dpo": (DPOTrainer, DPOConfig, {}),
    "ipo": (DPOTrainer, DPOConfig, {"loss_type": "ipo"}),
    "orpo": (ORPOTrainer, ORPOConfig, {}),
    "simpo": (CPOTrainer, CPOConfig, {"loss_type": "simpo", "cpo_alpha": 0.0}),
    "kto": (KTOTrainer, KTOConfig, {}),
    "distill": (GKDTrainer, GKDConfig, {"lmbda": 0.0, "beta": 0.0}),
}


def make_trainer(
    objective: dict[str, Any], rows: list[dict[str, Any]], config: dict[str, Any], **parts: Any
) -> Any:
    """`objective` is as in a spec. `parts` are the trainer's, such as `model` and `peft_config`."""
    trainer_class, config_class, selection = TRAINERS[objective["type"]]
    keys = {key: value for key, value in objective.items() if key not in ("type", "teacher")}
    arguments = config_class(
        **{
            "use_cpu": True,
            "bf16": False,
            "gradient_checkpointing": False,
            "lr_scheduler_type": "constant",
            "logging_steps": 1,
            "save_strategy": "no",
            "report_to": [],
            "disable_tqdm": True,
        }
        | selection
        | keys
        | config
    )
    # KTO's trainer shuffles the data itself. A data set's fingerprint only names its cache, and
    # this version of `datasets` fails to pickle a table for one.
    with (
        mock.patch.object(Dataset, "shuffle", lambda self, **_: self),
        mock.patch("datasets.fingerprint.Hasher.hash", lambda *_: uuid.uuid4().hex),
    ):
        trainer = trainer_class(args=arguments, train_dataset=Dataset.from_list(rows), **parts)
    trainer._get_train_sampler = lambda *_: torch.utils.data.SequentialSampler(
        trainer.train_dataset
    )
    return trainer
