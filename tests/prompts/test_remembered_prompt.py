"""The export remembers how the training asked."""

import json
import shutil
from pathlib import Path

import pytest
from tickets import (
    MODEL,
    SHAPED,
    SYSTEM,
    TICKETS,
    refusal,
    source,
    trainctl,
    write,
    write_spec,
)

ASKED = "Lamp: It flickers."


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The output folder of a job with an adapter and a merged model."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("tickets")
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.chdir(folder)
        spec = write_spec(
            [source("train.csv", TICKETS, **SHAPED)],
            [source("val.csv", TICKETS[:1])],
            model={"lora": {"merge": True}},
            eval={"sample_prompts": [ASKED]},
        )
        trainctl("run", spec, "--output-dir", "out")
    return folder / "out"


@pytest.fixture(scope="module")
def trained_prompt(out):
    """The ids that came before the first example's answer."""
    shown = trainctl("data", "show", out / "spec.yaml", "--limit", 1, "-o", "json")
    example = json.loads(shown.stdout)
    start = next(i for i, label in enumerate(example["labels"]) if label != -100)
    return example["input_ids"][:start]


def ask(*arguments, **options):
    done = trainctl(*arguments, "--max-tokens", 1, "-o", "json", **options)
    return [json.loads(line)["prompt_ids"] for line in done.stdout.splitlines()], done.stderr


def remembered(model):
    return json.loads((Path(model) / "generation_config.json").read_text()).get("traind_prompt")


def test_every_form_of_the_result_remembers(out, trained_prompt):
    trainctl("export", out / "adapter", "--out", "exported")
    moved = shutil.copytree(out / "model", "moved")
    for model in [out / "adapter", *out.glob("checkpoints/*"), "exported", moved]:
        assert remembered(model) == SHAPED
        assert ask("generate", model, ASKED)[0] == [trained_prompt]
    card = Path("exported/README.md").read_text()
    assert "## Prompt\n\nThe model was trained with this system prompt" in card
    assert f"```\n{SYSTEM}\n```" in card


def test_chat_says_once_that_it_asks_so_and_the_flag_overrides_it(out, trained_prompt):
    prompts, said = ask("chat", out, input=f"{ASKED}\n/reset\n{ASKED}\n")
    assert (prompts, said.count(f'"{SYSTEM}"')) == ([trained_prompt] * 2, 1)
    for flags, like in [(["--system", ""], []), (["--system", "Hi"],) * 2, (["--raw"],) * 2]:
        prompts, said = ask("generate", out, ASKED, *flags)
        assert (prompts, said) == ask("generate", MODEL, ASKED, *like)


def test_a_file_of_prompts_may_have_the_trainings_columns(out, trained_prompt):
    unlabelled = [{"subject": "Lamp", "body": "It flickers."}]
    for name, rows, flags in [
        ("a.csv", TICKETS[:1], []),
        ("b.jsonl", unlabelled, []),
        ("c.jsonl", [{"prompt": ASKED}], []),
        ("d.csv", [{"x": "It flickers."}], ["--prompt-template", "Lamp: {{ x }}"]),
        ("e.jsonl", [{"prompt": ASKED, "subject": "s", "body": "b"}], ["--prompt-template", ""]),
    ]:
        assert ask("generate", out, "--prompts", write(name, rows), *flags)[0] == [trained_prompt]
    for name in ["a.csv", "b.jsonl"]:
        piped = ask("generate", out, "--prompts", "-", input=Path(name).read_text())
        assert piped[0] == [trained_prompt], name
    said = refusal("generate", out, "--prompts", "a.csv", "--prompt-template", "{{")
    assert "--prompt-template: " in said


def test_evaluate_asks_the_base_and_the_result_as_the_job_did(out):
    def losses(*arguments):
        done = trainctl("evaluate", *arguments, "--data", out.parent / "val.csv", "-o", "json")
        return [result["value"] for result in json.loads(done.stdout)["results"]]

    measured = json.loads((out / "summary.json").read_text())["eval"]["val"]
    assert losses(MODEL, out) == pytest.approx([measured["before"], measured["after"]], abs=1e-5)
    flags = ["--prompt-template", SHAPED["prompt"], "--response-template", SHAPED["response"]]
    assert losses(MODEL, *flags, "--system", SYSTEM) == pytest.approx(
        [measured["before"]], abs=1e-5
    )
    assert losses(MODEL, out, "--system", "")[0] == losses(MODEL, *flags)[0] != measured["before"]

    flags = ["--metric", "exact_match", "--max-tokens", 128, "--save-examples", "saved.jsonl"]
    trainctl("evaluate", out, "--data", out.parent / "val.csv", *flags)
    example = json.loads(Path("saved.jsonl").read_text())
    [sample] = json.loads((out / "summary.json").read_text())["sample_answers"]
    assert (example["prompt"], example["expected"]) == (ASKED, "light")
    assert example["answer"] == sample["answer"]
    said = trainctl("evaluate", out, "--data", write("a.jsonl", [{"text": "Idle."}])).stderr
    assert "system prompt" not in said
    relabelled = write("b.csv", [{"subject": "Lamp", "body": "It flickers.", "label": "light"}])
    said = trainctl("evaluate", out, "--data", relabelled).stderr
    assert "Warning: the file does not fit the training's `response`" in said


def test_a_later_job_is_told_what_it_leaves_out_and_generates_replay_with_it(out, trained_prompt):
    new = source("new.jsonl", [{"prompt": "p", "response": "r"}] * 2)
    generate = {"prompts": write("old.csv", TICKETS[:1]), "samples": 2, "max_tokens": 2}
    spec = write_spec([new], model={"from": str(out)}, replay={"generate": generate})
    said = trainctl("run", spec, "--output-dir", "later").stderr
    assert f'model.from was trained with the system prompt "{SYSTEM}"' in said
    assert remembered("later/model") is None
    shown = trainctl("data", "show", "later/spec.yaml", "--held-out", "--limit", 1, "-o", "json")
    assert json.loads(shown.stdout)["input_ids"][: len(trained_prompt)] == trained_prompt
    assert "system prompt" not in trainctl("validate", spec, '--set=data.train.0.system=""').stderr


def test_a_damaged_memory_is_refused_by_name(out):
    model = shutil.copytree(out / "model", "model")
    Path(model, "generation_config.json").write_text('{"traind_prompt": {"system": [1]}}')
    assert "generation_config.json: traind_prompt" in refusal("generate", model, "Hi")
