"""`trainctl import` on model-written recipes in the forms that the three trainers document."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from harness import BIN, ROOT, run

FORMS = Path(__file__).parent / "testdata/forms"
MODEL = ROOT / "tests/testdata/objectives/student"
# Gives the keys of each recipe that may change the result and that traind lacks.
LACKING = {
    "axolotl_lora.yml": {"peft_use_dora", "datasets[0].shards", "datasets[1].train_on_eos"},
    "axolotl_full.yml": {"test_datasets[0].split", "unfrozen_parameters"},
    "llama_factory_lora.yaml": {"loraplus_lr_ratio"},
    "llama_factory_full.yaml": {"dataset.published.num_samples", "template", "max_samples", "fp16"},
    "trl_lora.yaml": {"use_bnb_nested_quant", "eos_token"},
    "trl_full.yaml": {"datasets[1].keep_in_memory", "lr_scheduler_kwargs.num_cycles", "optim"},
}
TRL = {"model_name_or_path": "a/b", "dataset_name": "c/d"}
FACTORY = {"model_name_or_path": "a/b", "dataset": "tasks"}
AXOLOTL = {"base_model": "a/b", "datasets": [{"path": "c/d", "type": "alpaca"}]}
WSD = {"lr_scheduler_type": "warmup_stable_decay", "max_steps": 100}
DECAY = {"num_decay_steps": 25}
EXPERTS = {"base_model": "a/Qwen3-30B-A3B", "adapter": "lora", "lora_dropout": 0.1}
CHATS = {"path": "c/d", "type": "chat_template"}
# The file has four examples, so an epoch has two steps.
COUNTED = {
    "datasets": [{"path": "data/tasks.json", "type": {"field_output": "result"}}],
    "micro_batch_size": 3,
}


def imported(file, *flags):
    return json.loads(run(BIN / "trainctl", "import", file, *flags, "-o", "json", cwd=FORMS).stdout)


@pytest.fixture
def convert(tmp_path):
    def convert(recipe, *flags):
        text = yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)
        (tmp_path / "recipe.yaml").write_text(text)
        return imported(tmp_path / "recipe.yaml", *flags)

    return convert


def at(spec, key):
    for part in key.split("."):
        spec = spec[int(part)] if isinstance(spec, list) else spec.get(part)
        if spec is None:
            return None
    return spec


def assert_has(result, values):
    assert {key: at(result["spec"], key) for key in values} == values


def leaves(value, key=""):
    """Gives the key of each plain value, with its map and its name there."""
    for name, inner in value.items():
        path = f"{key}.{name}" if key else name
        if isinstance(inner, dict):
            yield from leaves(inner, path)
        elif isinstance(inner, list) and isinstance(inner[0], dict):
            for i, entry in enumerate(inner):
                yield from leaves(entry, f"{path}[{i}]")
        else:
            yield path, value, name


def covers(keys, key):
    return any(key == other or key.startswith((f"{other}.", f"{other}[")) for other in keys)


@pytest.mark.parametrize("file", LACKING)
def test_every_key_is_accounted_for(file):
    result = imported(file)
    assert set(result["unsupported"]) - set(result["no_effect"]) == LACKING[file]
    assert set(result["reasons"]) == set(result["unsupported"])
    for key, _, _ in leaves(yaml.safe_load((FORMS / file).read_text())):
        assert covers(result["carried"], key) != covers(result["unsupported"], key), key
    text = run(BIN / "trainctl", "import", file, cwd=FORMS)
    assert all(f"  {key}: " in text.stderr for key in result["unsupported"])
    assert all(f"#   {key}: " in text.stdout for key in LACKING[file])


@pytest.mark.parametrize("file", LACKING)
def test_another_value_of_a_carried_key_changes_the_spec_or_is_told(file, tmp_path):
    recipe, before = yaml.safe_load((FORMS / file).read_text()), imported(file)
    for key, holder, name in list(leaves(recipe)):
        if not covers(before["carried"], key):
            continue
        old = holder[name]
        if isinstance(old, bool):
            holder[name] = not old
        elif isinstance(old, int | float):
            holder[name] = 1 if name == "max_samples" else old * 2
        else:
            holder[name] = ["no_shard"] if isinstance(old, list) else "other"
        (tmp_path / file).write_text(yaml.safe_dump(recipe))
        holder[name] = old
        done = run(
            BIN / "trainctl", "import", tmp_path / file, "-o", "json", cwd=FORMS, check=False
        )
        if done.returncode != 0:
            assert done.returncode == 2 and key in done.stderr, key
            continue
        after = json.loads(done.stdout)
        # An adapter named qlora has a 4-bit base either way.
        same = key == "load_in_4bit" and recipe.get("adapter") == "qlora"
        assert same or after["spec"] != before["spec"] or covers(after["unsupported"], key), key


@pytest.mark.parametrize("file", LACKING)
def test_an_unknown_key_is_told_at_every_level(file, convert):
    recipe = yaml.safe_load((FORMS / file).read_text())
    holders = {key.rpartition(".")[0]: holder for key, holder, _ in leaves(recipe)}
    for holder in holders.values():
        holder["novel"] = 1
    told = convert(recipe)["unsupported"]
    assert all(covers(told, f"{key}.novel".lstrip(".")) for key in holders)


def test_the_other_trainers_defaults_are_written_out(convert):
    keys = [
        "trainer.learning_rate",
        "trainer.schedule.type",
        "trainer.schedule.warmup_fraction",
        "trainer.epochs",
        "trainer.examples_per_step",
        "trainer.precision",
        "data.max_seq_len",
        "data.overlong",
        "data.train.0.train_on",
        "model.lora.r",
    ]
    shared = {
        "trainer.optimizer": {"type": "adamw", "weight_decay": 0},
        "trainer.schedule.min_learning_rate": 0,
        "trainer.schedule.convention": "transformers",
        "trainer.split_epochs": True,
        "trainer.seed": 42,
    }
    for recipe, values in [
        (TRL, [2e-5, "linear", None, 3, 8, "bf16_mixed", 1024, None, "all", None]),
        (FACTORY, [5e-5, "linear", None, 3, 8, "fp32", 2048, None, "completion", 8]),
        (AXOLOTL, [None, "cosine", 0.03, 1, 1, None, 512, "drop", "response", None]),
    ]:
        assert_has(convert(recipe), dict(zip(keys, values, strict=True)) | shared)
    lora = {"r": 16, "alpha": 32, "dropout": 0.05, "target_modules": ["q_proj", "v_proj"]}
    assert_has(convert(TRL | {"use_peft": True}), {"model.lora": lora})


def test_most_keys_decide_the_trainer_unless_a_flag_does(convert):
    assert convert(TRL | {"max_length": 64, "template": "x"})["trainer"] == "trl"
    assert convert({"model_name_or_path": "a/b"})["trainer"] == "trl"
    assert convert(TRL, "--from", "llama-factory")["trainer"] == "llama-factory"
    assert_has(convert(TRL, "--objective", "orpo"), {"trainer.objective.type": "orpo"})


def test_a_step_counts_examples_or_packed_rows_over_all_ranks():
    assert_has(
        imported("trl_lora.yaml", "--ranks", "4"),
        {"trainer.examples_per_step": 64, "trainer.batch_size": None, "resources.ranks": 4},
    )
    assert_has(
        imported("axolotl_lora.yml", "--ranks", "2"),
        {"trainer.examples_per_step": None, "trainer.batch_size": 16, "model.quantize": "nf4"},
    )


@pytest.mark.parametrize(
    ("recipe", "values"),
    [
        (
            TRL | {"beta": 0.3, "loss_type": ["hinge"], "use_peft": True},
            {
                "trainer.objective": {"type": "dpo", "beta": 0.3, "loss_type": "hinge"},
                "trainer.learning_rate": 1e-6,
                "model.lora.dropout": 0,
            },
        ),
        (TRL | {"loss_type": "ipo"}, {"trainer.objective.type": "ipo"}),
        (TRL | {"loss_type": "simpo"}, {"trainer.objective.cpo_alpha": 1}),
        (TRL | {"undesirable_weight": 2}, {"trainer.objective.type": "kto"}),
        (
            TRL | {"teacher_model_name_or_path": "e/f", "lmbda": 0},
            {"trainer.objective": {"type": "distill", "beta": 0.5, "teacher": "e/f"}},
        ),
        (
            TRL | {"packing": True, "packing_strategy": "wrapped", "dataset_text_field": "body"},
            {"data.attention": "window", "data.train.0.columns": {"text": "body"}},
        ),
        (FACTORY | {"lora_target": "a,\u00a0b"}, {"model.lora.target_modules": ["a", "b"]}),
        (
            {"model_name_or_path": "a/b", "dataset_mixer": {"c/d": 1}, "dataset_configs": ["tiny"]},
            {"data.train.0.subset": "tiny"},
        ),
        (
            AXOLOTL | {"rl": "kto", "datasets": [{"path": "c/d", "type": {"field_label": "ok"}}]},
            {"data.train.0.prompt": "{{ row['prompt'] }}", "data.train.0.columns.label": "ok"},
        ),
        (TRL | {"max_length": None}, {"data.max_seq_len": None}),
        (
            FACTORY | {"stage": "dpo", "dataset": "pairs", "pref_loss": "orpo", "pref_beta": 0.2},
            {
                "trainer.objective": {"type": "orpo", "beta": 0.2},
                "data.train.0.columns.chosen": "good",
            },
        ),
        (
            FACTORY | {"stage": "kto", "dataset": "labelled"},
            {"data.train.0.columns": {"messages": "messages", "label": "liked"}},
        ),
        (
            FACTORY | {"stage": "pt", "dataset": "texts"},
            {"data.train.0.sample": "window", "trainer.batch_size": 8, "data.attention": "window"},
        ),
        (
            FACTORY | {"quantization_bit": 4, "val_size": 1},
            {"model.quantize": "nf4", "data.train.0.eval_fraction": 0.25},
        ),
        (
            FACTORY | {"adapter_name_or_path": "e/f", "lora_rank": 4},
            {"model": {"from": "e/f", "lora": {}}},
        ),
        (
            AXOLOTL | {"rl": "dpo", "datasets": [{"path": "c/d", "type": "chatml.intel"}]},
            {"data.train.0.columns.prompt": "question", "data.train.0.template": "chatml"},
        ),
        (
            {"base_model": "a/b", "pretraining_dataset": [{"path": "c/d"}], "max_steps": 9000},
            {"data.train.0.sample": "document", "trainer.schedule.warmup_steps": 100},
        ),
        (
            {"base_model": "a/b", "pretraining_dataset": "c/d", "sample_packing": True}
            | {"shuffle_merged_datasets": False},
            {"data.train.0.sample": "window", "data.shuffle": False},
        ),
        (AXOLOTL | {"curriculum_sampling": True}, {"data.shuffle": False}),
        (
            AXOLOTL | {"curriculum_sampling": True, "datasets": [CHATS, CHATS | {"path": "e/f"}]},
            {"data.shuffle": True},
        ),
        (TRL | {"undesirable_weight": 1}, {"data.shuffle": False}),
        (AXOLOTL | {"test_datasets": [CHATS]}, {"data.eval.0.split": "test"}),
        (
            AXOLOTL
            | {"datasets": [CHATS], "default_system_message": "Hi.", "eot_tokens": ["a"]}
            | {"chat_template_kwargs": {"enable_thinking": False, "effort": "low"}},
            {
                "data.train.0.system": None,
                "data.train.0.chat_template_kwargs": {"enable_thinking": False, "effort": "low"},
            },
        ),
        (
            AXOLOTL
            | {"rl": "orpo", "trl": {"beta": 0.2}, "datasets": [{"path": "c/d", "type": "chatml"}]},
            {"trainer.objective.beta": 0.2, "data.train.0.template": "chatml"},
        ),
        (AXOLOTL | {"warmup_steps": 0, "warmup_ratio": 0.1}, {"trainer.schedule.warmup_steps": 0}),
        (AXOLOTL | COUNTED | {"num_epochs": 2}, {"trainer.epochs": 1.5}),
        (
            AXOLOTL | COUNTED | {"num_epochs": 30, "max_steps": 1000, "warmup_ratio": 0.11},
            {"trainer.train_steps": 1000, "trainer.schedule.warmup_steps": 4},
        ),
        (
            AXOLOTL | EXPERTS | {"lora_target_linear": True},
            {
                "model.router_aux_loss_coef": 0,
                "model.lora.dropout": 0.1,
                "model.lora.target_modules": ["q_proj", "k_proj", "v_proj", "o_proj"],
            },
        ),
        (TRL | {"model_name_or_path": "a/Mixtral-8x7B"}, {"model.router_aux_loss_coef": None}),
        (
            FACTORY | {"model_name_or_path": "a/Mixtral-8x7B", "moe_aux_loss_coef": 0.5},
            {"model.router_aux_loss_coef": 0.5},
        ),
        (
            FACTORY | {"model_name_or_path": str(MODEL), "moe_aux_loss_coef": 0.5},
            {"model.router_aux_loss_coef": None},
        ),
        (FACTORY | {"dataset": "calls"}, {"data.train.0.columns": {"messages": "messages"}}),
        (FACTORY | {"dataset": "terse"}, {"data.train.0.columns.ignore": ["details"]}),
        (FACTORY | {"template": "qwen3_nothink"}, {"data.train.0.template": "chatml"}),
        (TRL | WSD | {"lr_scheduler_kwargs": DECAY}, {"trainer.schedule.decay_fraction": 0.25}),
    ],
)
def test_objectives_and_kinds_of_data(convert, recipe, values):
    result = convert(recipe)
    assert_has(result, values)
    assert result["unsupported"] == result["no_effect"]


@pytest.mark.parametrize(
    ("recipe", "key"),
    [
        (TRL | {"lr_scheduler_type": "inverse_sqrt"}, "lr_scheduler_type"),
        (TRL | {"use_peft": True, "lora_target_modules": ".*proj"}, "lora_target_modules"),
        (TRL | {"chat_template": "{{ messages }}"}, "chat_template"),
        (TRL | {"dataset_name": "imdb"}, "dataset_name"),
        (TRL | {"load_in_4bit": True}, "load_in_4bit"),
        (FACTORY | {"finetuning_type": "oft"}, "finetuning_type"),
        (FACTORY | {"template": "alpaca"}, "template"),
        (FACTORY | {"template": "empty"}, "template"),
        (FACTORY | {"dataset": "pictures"}, "dataset.pictures.columns.images"),
        (
            TRL | WSD | {"lr_scheduler_kwargs": DECAY | {"decay_type": "linear"}},
            "lr_scheduler_type",
        ),
        (AXOLOTL | EXPERTS | {"lora_target_modules": ["w1", "w3"]}, "lora_dropout"),
        (
            AXOLOTL | {"special_tokens": {"pad_token": "a", "eos_token": "b"}},
            "special_tokens.eos_token",
        ),
        (FACTORY | {"dataset": "tasks,absent"}, "dataset"),
        (FACTORY | {"dataset_dir": "nowhere"}, "dataset"),
        (FACTORY | {"finetuning_type": "freeze"}, "finetuning_type"),
        (AXOLOTL | {"datasets": [{"path": "c/d", "type": "input_output"}]}, "datasets[0].type"),
    ],
)
def test_an_unsupported_value_is_told(convert, recipe, key):
    result = convert(recipe)
    assert set(result["unsupported"]) - set(result["no_effect"]) == {key}


@pytest.mark.parametrize(
    ("file", "model_key", "expected"),
    [
        ("llama_factory_lora.yaml", "model_name_or_path", "user\nDouble 1.\nUse digits.<|im_end|>"),
        ("axolotl_full.yml", "base_model", "Be brief.[INST] Double 1.\nUse digits. [/INST]\n2"),
        ("axolotl_full.yml", "base_model", "Be brief.[INST] Double 2. [/INST]\n4"),
    ],
)
def test_the_spec_works_wherever_it_is_saved(file, model_key, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copytree(FORMS / "data", tmp_path / "project/data")
    shutil.copytree(MODEL, tmp_path / "project/model")
    recipe = yaml.safe_load((FORMS / file).read_text()) | {model_key: "model"}
    for key in ("test_datasets", "val_size", "template"):
        recipe.pop(key, None)
    (tmp_path / "project/recipes").mkdir()
    (tmp_path / "project/recipes" / file).write_text(yaml.safe_dump(recipe))
    spec = run(BIN / "trainctl", "import", f"project/recipes/{file}", cwd=tmp_path).stdout
    (tmp_path / "job.yaml").write_text(spec)
    shown = run(BIN / "trainctl", "data", "show", tmp_path / "job.yaml", "-o", "json").stdout
    vocabulary = json.loads((MODEL / "tokenizer.json").read_text())["model"]["vocab"]
    pieces = {id_: text.replace("Ġ", " ").replace("Ċ", "\n") for text, id_ in vocabulary.items()}
    samples = [json.loads(line)["input_ids"] for line in shown.splitlines()]
    assert expected in " ".join("".join(map(pieces.get, ids)) for ids in samples)


def test_devices_that_share_examples_do_not_enlarge_a_step(convert):
    recipe = AXOLOTL | {"micro_batch_size": 3, "context_parallel_size": 2}
    keys = ("trainer.examples_per_step", "resources.ranks")
    for result, values in [
        (convert(recipe, "--ranks", "8"), (12, 8)),
        (convert(recipe | {"dp_shard_size": 2, "dp_replicate_size": 3}), (18, 12)),
        (convert(FACTORY | {"ray_num_workers": 4}), (32, 4)),
    ]:
        assert_has(result, dict(zip(keys, values, strict=True)))
    packed = convert(recipe | {"micro_batch_size": 1, "sample_packing": True}, "--ranks", "8")
    assert_has(packed, {"trainer.batch_size": 4, "resources.ranks": 4})


def test_a_schedule_in_deepspeeds_file_is_told(convert, tmp_path):
    (tmp_path / "zero.json").write_text('{"scheduler": {"type": "WarmupLR"}}')
    result = convert(FACTORY | {"deepspeed": "zero.json"})
    assert (result["unsupported"], result["no_effect"]) == (["deepspeed"], [])


@pytest.mark.parametrize(
    ("recipe", "key", "value"),
    [
        (FACTORY, "stage", "ppo"),
        (FACTORY, "stage", "rm"),
        (FACTORY, "do_train", False),
        (FACTORY, "do_predict", True),
        (FACTORY, "export_dir", "merged"),
        (FACTORY, "train_dataset", "data.yaml"),
        (AXOLOTL, "rl", "grpo"),
        (AXOLOTL, "reward_model", True),
        (AXOLOTL, "process_reward_model", True),
        (AXOLOTL, "model_type", "AutoModelForSequenceClassification"),
        (AXOLOTL, "diffusion_lm", {"from_causal_lm": True}),
        (AXOLOTL, "kd_trainer", True),
        (TRL, "num_generations", 8),
        (TRL, "reward_funcs", ["accuracy"]),
        (TRL, "reward_model_path", "e/f"),
        (TRL, "loss_type", "dr_grpo"),
        (TRL, "center_rewards_coefficient", 0.01),
        (TRL, "lora_task_type", "SEQ_CLS"),
        (TRL, "cpo_alpha", 1),
    ],
)
def test_a_method_that_traind_lacks_is_refused_by_its_key(recipe, key, value, tmp_path):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(recipe | {key: value}))
    done = run(BIN / "trainctl", "import", tmp_path / "a.yaml", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert f": {key}: " in done.stderr


def test_a_method_that_is_turned_off_is_not_refused(convert):
    for recipe in (
        AXOLOTL | {"reward_model": False, "rl": False},
        TRL | {"use_vllm": False},
        FACTORY | {"do_train": True, "do_predict": True},
    ):
        assert_has(convert(recipe), {"trainer.objective": None})


def test_the_path_of_a_recipe_names_trls_trainer(tmp_path):
    for name in ("orpo/full.yaml", "grpo/full.yaml", "grpo/sft.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(yaml.safe_dump(TRL))
    assert_has(imported(tmp_path / "orpo/full.yaml"), {"trainer.objective.type": "orpo"})
    assert_has(imported(tmp_path / "grpo/sft.yaml"), {"trainer.objective": None})
    done = run(BIN / "trainctl", "import", tmp_path / "grpo/full.yaml", check=False)
    assert done.returncode == 2 and "'grpo'" in done.stderr
    chosen = imported(tmp_path / "grpo/full.yaml", "--objective", "dpo")
    assert_has(chosen, {"trainer.objective.type": "dpo"})


def test_merged_and_repeated_keys_count_as_in_pyyaml(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "shared: &shared {seed: 1, max_steps: 5}\n<<: *shared\nseed: 2\nseed: 3\n"
    )
    result = imported(tmp_path / "a.yaml")
    assert_has(result, {"trainer.seed": 3, "trainer.train_steps": 5})
    assert sum("placeholder" in note or "again" in note for note in result["notes"]) == 3


@pytest.mark.parametrize(
    ("text", "errors"),
    [
        (
            "base_model: a/b\nlearning_rate: fast\nmicro_batch_size: 0\ndatasets: c/d\n",
            [":4: datasets: expected a list", ":2: learning_rate: ", ":3: micro_batch_size: "],
        ),
        ("base_model: a/b\nnum_epochs: -1\n", ["gives no valid spec: trainer.epochs: must"]),
        ("model: {from: a/b}\ndata: {train: []}\n", ["a spec of traind already"]),
        ("colour: red\n", ["give --from"]),
        ("- a\n", ["expected keys with values"]),
        ("base_model: [\n", [":2: "]),
        ("base_model: a/b\ndatasets: [" + "{}," * 3000 + "]", ["too many keys"]),
        ("base_model: a/b\n#" + "x" * 2**20, ["at most 1 MiB"]),
    ],
    ids=range(8),
)
def test_a_bad_recipe_gives_all_its_errors(text, errors, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    done = run(BIN / "trainctl", "import", tmp_path / "a.yaml", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    for line, error in zip(done.stderr.splitlines(), errors, strict=True):
        assert error in line


def test_a_key_cannot_leave_its_comment(tmp_path):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(TRL | {"a\npriority: 9\n\x1b[2J": 1}))
    done = run(BIN / "trainctl", "import", tmp_path / "a.yaml")
    assert "priority" not in yaml.safe_load(done.stdout)
    assert "\x1b" not in done.stdout + done.stderr
