"""Accuracy, label smoothing, NEFTune, rsLoRA, modules_to_save, and going on from an adapter.

tests/parity/check_sft_options.py has recorded PEFT's adapters and TRL's values.
"""

import csv
import json
import shutil

import pytest
import yaml
from harness import BIN, ROOT, Coordinator, run

TESTDATA = ROOT / "tests/testdata"
RECORDED = json.loads((TESTDATA / "sft_options/expected.json").read_text())
SHORT = "trainer.train_steps=4"


class Jobs:
    """A folder with the recorded models, adapters and data."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("objectives", "sft_options"):
            shutil.copytree(TESTDATA / name, folder, dirs_exist_ok=True)
        for adapter in ("rslora", "tied"):
            path = folder / adapter / "adapter_config.json"
            config = json.loads(path.read_text())
            config["base_model_name_or_path"] = str(folder / config["base_model_name_or_path"])
            path.write_text(json.dumps(config))
        for name, case in RECORDED.items():
            (folder / f"{name}.json").write_text(json.dumps(case["spec"]))

    def __call__(self, *arguments, sets=(), **options):
        flags = [word for key in sets for word in ("--set", key)]
        return run(BIN / "trainctl", *arguments, *flags, cwd=self.folder, **options)

    def train(self, case, out, *sets):
        return self("run", f"{case}.json", "--output-dir", out, sets=sets)

    def validate(self, case, *sets):
        return self("validate", f"{case}.json", sets=sets, check=False)

    def steps(self, out, key="loss"):
        lines = (self.folder / out / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line)[key] for line in lines]

    def held_out(self, out):
        return json.loads((self.folder / out / "summary.json").read_text())["eval"]["all"]

    def lora(self, out):
        return yaml.safe_load((self.folder / out / "spec.yaml").read_text())["model"]["lora"]


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


@pytest.mark.parametrize("case", RECORDED)
def test_losses_and_accuracies_are_trls(jobs, case):
    """The held-out loss of `smoothed` is the plain cross-entropy."""
    jobs.train(case, "out")
    for key, tolerance in [("loss", 1e-4), ("token_accuracy", 1e-6)]:
        expected = [step[key] for step in RECORDED[case]["steps"]]
        assert max(expected) > 0
        assert jobs.steps("out", key) == pytest.approx(expected, abs=tolerance)
    for key, expected in RECORDED[case]["held_out"].items():
        assert jobs.held_out("out")[key] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("objective", ["sft", "simpo, cpo_alpha: 1"])
def test_an_example_is_right_if_greedy_decoding_gives_its_answer(jobs, objective):
    rows = [
        {"prompt": f"{n}?", "chosen": "yes" * n, "rejected": "no", "response": "yes" * n}
        for n in (1, 2, 3)
    ]
    keys = ("prompt", "response") if objective == "sft" else ("prompt", "chosen", "rejected")
    unseen = rows[0] | {"chosen": "Z", "response": "Z"}
    for name, chosen in [("seen", rows), ("mixed", [*rows, unseen])]:
        lines = [json.dumps({key: row[key] for key in keys}) + "\n" for row in chosen]
        (jobs.folder / f"{name}.jsonl").write_text("".join(lines))
    result = jobs.train(
        "plain",
        "out",
        f"trainer.objective={{type: {objective}}}",
        "data.train=[{path: seen.jsonl}]",
        "data.eval=[{path: mixed.jsonl, name: all}]",
        "trainer.train_steps=150",
        "eval.every_steps=150",
    )
    scores = jobs.held_out("out")
    assert (scores["example_accuracy_before"], scores["example_accuracy"]) == (0, 0.75)
    assert scores["token_accuracy_before"] < 0.75 < scores["token_accuracy"] < 1
    assert jobs("generate", "out", "2?").stdout.strip() == "yesyes"

    assert "  accuracy 100.0%  " in result.stderr
    assert "example accuracy 75.0%" in result.stderr
    table = jobs("metrics", "out").stdout.splitlines()
    assert (table[0].split()[2], table[-1].split()[2]) == ("ACCURACY", "100.0%")
    last = list(csv.DictReader(jobs("metrics", "out", "-o", "csv").stdout.splitlines()))[-1]
    assert {key: float(last[key]) for key in list(last)[-3:]} == {
        "token_accuracy": 1,
        "eval.all.example_accuracy": 0.75,
        "eval.all.token_accuracy": scores["token_accuracy"],
    }
    events = next((jobs.folder / "out/tensorboard").iterdir()).read_bytes()
    assert b"train/token_accuracy" in events and b"eval/all/example_accuracy" in events


def test_a_teacher_changes_no_accuracy_and_smoothing_applies_to_the_datas_share(jobs):
    distill = "trainer.objective={type: distill, teacher: teacher, alpha: 0}"
    jobs.train("smoothed", "out", distill)
    for key in ("loss", "token_accuracy"):
        expected = [step[key] for step in RECORDED["smoothed"]["steps"]]
        assert jobs.steps("out", key) == pytest.approx(expected, abs=1e-4)


def test_noise_depends_on_neither_packing_nor_ranks_nor_restarts(jobs):
    noisy = [SHORT, "trainer.neftune_noise_alpha=5", "checkpoint={every_steps: 2}"]
    jobs.train("rslora", "one", *noisy)
    assert abs(jobs.steps("one")[0] - RECORDED["rslora"]["steps"][0]["loss"]) > 1e-3
    split = ["resources.ranks=2", "trainer.shard_weights=true", "trainer.recompute=true"]
    jobs.train("rslora", "two", *noisy, *split, "trainer.batch_size=2", "data.packing_ratio=2")
    for key in ("loss", "token_accuracy"):
        assert jobs.steps("two", key) == pytest.approx(jobs.steps("one", key), abs=1e-5)
    assert jobs.held_out("two") == pytest.approx(jobs.held_out("one"), abs=1e-5)

    one, resumed = jobs.folder / "one", jobs.folder / "resumed"
    halfway = min((one / "checkpoints").iterdir())
    shutil.copytree(halfway, resumed / halfway.relative_to(one))
    assert "Loaded the checkpoint" in jobs.train("rslora", "resumed", *noisy).stderr
    weights = "adapter/adapter_model.safetensors"
    assert (resumed / weights).read_bytes() == (one / weights).read_bytes()

    jobs.train("rslora", "quiet", "trainer.train_steps=1")
    assert jobs.held_out("quiet")["before"] == jobs.held_out("one")["before"]


@pytest.mark.parametrize(
    "model",
    [
        "{from: teacher, quantize: nf4, lora: {modules_to_save: [lm_head, norm, o_proj]}}",
        "{from: rslora, lora: {}}",
    ],
)
def test_replay_by_kl_keeps_the_starting_models_saved_modules(jobs, model):
    replay = "replay={fraction: 0.5, loss: kl, sources: [{path: tokens.jsonl, name: old}]}"
    jobs.train("plain", "shared", f"model={model}", SHORT, replay)
    divergences = jobs.steps("shared", "replay_loss")
    assert divergences[0] == pytest.approx(0, abs=1e-6) and min(divergences[1:]) > 1e-3


def test_saved_tables_grow_merge_and_export(jobs):
    lora = "{use_rslora: true, modules_to_save: [embed_tokens, lm_head], merge: true}"
    model = f"model={{from: teacher, add_tokens: ['<|call|>'], lora: {lora}}}"
    assert "unties them" in jobs.train("plain", "a", SHORT, model).stderr
    config = json.loads((jobs.folder / "a/model/config.json").read_text())
    assert (config["vocab_size"], config["tie_word_embeddings"]) == (289, False)
    jobs("export", "a/adapter", "--format", "hf", "--out", "exported")
    assert (jobs.folder / "exported/model.safetensors").read_bytes() == (
        jobs.folder / "a/model/model.safetensors"
    ).read_bytes()
    # The second adds another token, whose logit takes a little of the probability.
    for out, model, tolerance in [
        ("full", "{from: a/adapter}", 1e-5),
        ("more", "{from: a/adapter, add_tokens: ['<|more|>'], lora: {}}", 0.01),
    ]:
        jobs.train("plain", out, "trainer.train_steps=1", f"model={model}")
        after = jobs.held_out("a")["after"]
        assert jobs.held_out(out)["before"] == pytest.approx(after, abs=tolerance)
    answers = [jobs("generate", path, "2?", "--max-tokens", 8) for path in ("a", "a/adapter")]
    assert answers[0].stdout == answers[1].stdout


def test_open_keys_take_the_adapters_settings_through_a_coordinator(jobs):
    lora = {"r": 3, "alpha": 5, "dropout": 0.25, "use_rslora": True}
    lora |= {"target_modules": ["q_proj"], "modules_to_save": ["norm"]}
    with Coordinator(jobs.folder, flags=("--data-root", jobs.folder)) as coordinator:

        def train(model):
            sets = ["--set", SHORT, "--set", f"model={json.dumps(model)}"]
            job = coordinator("submit", jobs.folder / "plain.json", *sets).stdout.strip()
            return coordinator.succeeded(job)

        first = train({"from": "student", "lora": lora})
        second = train({"from": f"job:{first['id']}", "lora": {"dropout": 0}})
    assert jobs.lora(second["output_dir"]) == lora | {"dropout": 0, "merge": False}
    assert second["summary"]["eval"]["all"]["before"] == first["summary"]["eval"]["all"]["after"]
    checked = jobs.validate("plain", f"model={{from: {first['output_dir']}, lora: {{}}}}")
    assert checked.returncode == 0, checked.stderr


def test_an_alpha_that_gives_rsloras_scale_is_the_same_adapter(jobs):
    assert jobs.validate("rslora", "model.lora={r: 4, alpha: 12}").returncode == 0


def test_training_a_lora_result_in_full_gets_a_notice(jobs):
    # The model has two tables of 288 by 16, and two layers of 2,304. The adapter has 4 * 32.
    jobs.train(
        "plain", "a", SHORT, "model.lora={r: 4, target_modules: [layers.0.self_attn.q_proj]}"
    )
    for command in ("validate", "plan"):
        notice = jobs(command, "plain.json", sets=["model.from=a"]).stderr
        assert "adapter of 128 parameters, and this job merges it and trains all 13.8K" in notice
        assert "`lora: {}`" in notice
    assert "LoRA adapter" not in jobs.validate("plain", "model={from: a, lora: {}}").stderr
    assert "LoRA adapter" not in jobs.validate("plain").stderr
    jobs("run", "a/spec.yaml", "--output-dir", "a", sets=["model.lora.merge=true"])
    assert "of 128 parameters" in jobs.validate("plain", "model.from=a").stderr


@pytest.mark.parametrize(
    ("case", "sets", "message"),
    [
        ("dpo", ["trainer.label_smoothing=0.1"], "have trainer.objective.label_smoothing"),
        ("plain", ["trainer.objective.label_smoothing=0.1"], "set trainer.label_smoothing"),
        ("smoothed", ["trainer.objective={type: distill, teacher: teacher}"], "alpha is below 1"),
        ("plain", ["trainer.label_smoothing=1"], "trainer.label_smoothing: "),
        ("plain", ["trainer.neftune_noise_alpha=-1"], "trainer.neftune_noise_alpha: "),
        ("plain", ["model.lora.modules_to_save=[lm_heads]"], "did you mean 'lm_head'"),
        ("plain", ["model.lora.modules_to_save=[layers]"], "nothing is left for LoRA"),
        (
            "plain",
            ["model.lora={modules_to_save: [embed_tokens, lm_head], trainable_token_indices: [3]}"],
            "already trains all rows",
        ),
        (
            "plain",
            ["model={from: teacher, add_tokens: [Q!], lora: {modules_to_save: [lm_head]}}"],
            "add embed_tokens to model.lora.modules_to_save",
        ),
        ("rslora", ["model.lora.r=8"], "an adapter with {r: 4, alpha: 6, use_rslora: true"),
        ("rslora", ["model.lora.use_rslora=false"], "give the same or `lora: {}`"),
        ("tied", ["model.lora.modules_to_save=[norm]"], "modules_to_save: [embed_tokens, norm]"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(jobs, case, sets, message):
    result = jobs.validate(case, *sets)
    assert result.returncode == 2 and message in result.stderr
