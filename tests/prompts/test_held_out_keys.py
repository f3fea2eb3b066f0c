"""What held-out sets and tasks inherit, and how `data` shows them."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from tickets import (
    SHAPED,
    SYSTEM,
    TICKETS,
    chat,
    refusal,
    show,
    source,
    trainctl,
    turns,
    write_spec,
)

NAMED = {"columns": {"prompt": "body", "response": "team"}}
OTHER = [{"subject": "Fan", "body": "It hums.", "team": "air"}]
EXCHANGE = {"prompt": "p", "response": "r"}


@pytest.mark.parametrize(
    ("trained", "row", "own", "text", "words"),
    [
        (
            SHAPED,
            OTHER[0],
            {},
            chat("Fan: It hums.", "air", SYSTEM),
            "data.eval[0] inherits `prompt`, `response`, `system` from train",
        ),
        (NAMED, OTHER[0], {}, chat("It hums.", "air"), "inherits `columns` from train"),
        (SHAPED, OTHER[0], {"system": ""}, chat("Fan: It hums.", "air"), "`response` from"),
        (SHAPED, OTHER[0], {"prompt": "{{ body }}"}, chat("It hums.", "air", SYSTEM), "inherits"),
        (SHAPED, OTHER[0], NAMED, chat("It hums.", "air", SYSTEM), "inherits `system` from"),
        (
            SHAPED,
            {"subject": "Fan", "body": "B", "answer": "a"},
            {},
            chat("Fan: B", "a", SYSTEM),
            "inherits `prompt`, `system` from",
        ),
        (NAMED, EXCHANGE, {}, chat("p", "r"), ""),
        (SHAPED, EXCHANGE, {}, chat("p", "r", SYSTEM), "is not read like train: "),
        (
            SHAPED,
            {"subject": "Fan", "body": "B", "label": "a"},
            {},
            chat("Fan: B", "a", SYSTEM),
            "Warning: data.eval[0] does not fit the training's `response`",
        ),
        ({"template": "chatml"} | NAMED, {"text": "Idle."}, {}, "I⟦dle.<|im_end|>⟧\n", ""),
        (SHAPED, {"text": "Idle."}, {}, "I⟦dle.<|im_end|>⟧\n", "is not read like train: "),
        ({"columns": {"text": "body"}}, OTHER[0], {}, "It⟦ hums.<|im_end|>⟧\n", "`columns`"),
        (
            NAMED | {"template": "plain", "train_on": "last"},
            {"messages": turns("a", "b", "c", "d")},
            {},
            "a\nb<|im_end|>c\n⟦d<|im_end|>⟧\n",
            "inherits `template`, `train_on` from",
        ),
    ],
)
def test_a_held_out_file_is_read_like_the_training_data(trained, row, own, text, words):
    train, held_out = source("train.csv", TICKETS, **trained), source("val.jsonl", [row], **own)
    texts, said = show(write_spec([train], [held_out]), "--held-out")
    assert texts == [text]
    assert words in said if words else "data.eval" not in said


def test_each_set_follows_the_sources_that_have_its_columns():
    chats = [{"messages": turns("a", "b")}]
    train = [
        source("tickets.csv", TICKETS, **SHAPED),
        source("one.jsonl", chats, system="One."),
        source("two.jsonl", chats, system="Two."),
        source("prose.jsonl", [{"text": "Idle."}]),
    ]
    held_out = [source("val.csv", OTHER), source("talk.jsonl", [{"messages": turns("c", "d")}])]
    texts, said = show(write_spec(train, held_out), "--held-out")
    assert texts == [chat("Fan: It hums.", "air", SYSTEM), chat("c", "d")]
    assert "data.eval[1] inherits no `system`, as one, two differ" in said
    assert "the export remembers no system prompt" in said


def test_replay_has_its_own_keys_and_data_shows_each_set():
    replay = {
        "sources": [source("old.csv", TICKETS, system="Old.", **NAMED)],
        "eval": [source("old-val.csv", OTHER)],
    }
    spec = write_spec([source("new.csv", TICKETS, eval_fraction=0.5, **SHAPED)], replay=replay)
    assert show(spec, "--held-out", "old-val")[0] == [chat("It hums.", "air", "Old.")]
    lines = trainctl("data", "show", "--held-out", "-o", "json", spec).stdout.splitlines()
    stats = json.loads(trainctl("data", "stats", spec, "--held-out", "-o", "json").stdout)
    assert [(each["name"], each["replay"], each["tokens"]) for each in stats["held_out"]] == [
        (line["source"], line["replay"], len(line["input_ids"])) for line in map(json.loads, lines)
    ]
    assert [each["name"] for each in stats["held_out"]] == ["new", "old-val"]
    assert "did you mean 'old-val'" in refusal("data", "stats", spec, "--held-out", "old-vl")
    alone = write_spec([source("new.csv", TICKETS, **SHAPED)])
    assert "no held-out set" in refusal("data", "show", alone, "--held-out")


def test_the_saved_spec_has_what_was_inherited_and_a_later_job_replays_it():
    tasks = [
        source("task.csv", OTHER, max_tokens=2),
        {"path": "task.csv", "raw": True, "max_tokens": 2},
    ]
    train, held_out = source("train.csv", TICKETS, **SHAPED), source("val.csv", OTHER)
    spec = write_spec([train], [held_out], eval={"tasks": tasks})
    trainctl("run", spec, "--output-dir", "out")
    saved = yaml.safe_load(Path("out/spec.yaml").read_text())
    heirs = saved["data"]["eval"] + saved["eval"]["tasks"]
    assert [{key: heir.get(key) for key in SHAPED} for heir in heirs] == [
        SHAPED,
        SHAPED,
        SHAPED | {"system": None},
    ]
    texts, said = show("out/spec.yaml", "--held-out")
    assert (texts, "inherits" in said) == (show(spec, "--held-out")[0], False)

    replay = {"from": str(Path("out").absolute()), "fraction": 0.5}
    later = write_spec([source("new.jsonl", [EXCHANGE] * 4)], name="later.json", replay=replay)
    assert show(later, "--held-out")[0] == texts
    assert set(show(spec, "--limit", 1)[0]) <= set(show(later, "--limit", 8)[0])


@pytest.mark.parametrize("inherited", [False, True])
def test_a_job_resumes_on_the_held_out_tokens_that_it_started_with(inherited):
    both = [OTHER[0] | EXCHANGE]
    train = source("train.csv", TICKETS, **NAMED)
    held_out = source("val.csv", both if inherited else [EXCHANGE])
    more = {"checkpoint": {"every_steps": 1}, "eval": {"tasks": [held_out | {"max_tokens": 2}]}}
    spec = write_spec([train], [held_out], **more)
    trainctl("run", spec, "--output-dir", "out")
    whole = json.loads(Path("out/summary.json").read_text())
    Path("out/summary.json").unlink()
    for folder in ["out/model", max(Path("out/checkpoints").iterdir())]:
        shutil.rmtree(folder)
    # The file now fits the training's columns, as that of a job of an earlier release may.
    source("val.csv", both)
    said = trainctl("run", spec, "--output-dir", "out").stderr
    resumed = json.loads(Path("out/summary.json").read_text())
    assert "step 1" in said and "inherits" not in said
    for key in ("eval", "tasks", "sample_answers"):
        assert resumed[key] == whole[key]
    assert whole["sample_answers"][0]["prompt"] == ("It hums." if inherited else "p")
