"""A source's `system`, `prompt`, `response` and `train_on: last`."""

import json
import re
from pathlib import Path

import pytest
from harness import ROOT
from tickets import SHAPED, SYSTEM, TICKETS, chat, refusal, show, source, turns, write, write_spec

ARROW = ROOT / "worker/data/formats/testdata"
NESTED = [
    {
        "Subject": "Lamp",
        "Ticket Body": "It flickers.",
        "meta": {"lang": "en", "tags": ["a", "b"]},
        "mood": "calm",
        "label": {"team": "light", "area": "é"},
    },
    {
        "Subject": "Café",
        "Ticket Body": None,
        "meta": {"lang": "fr", "tags": []},
        "mood": "calm",
        "label": {"team": "food", "area": "z"},
    },
]


def shown(rows, name="a.jsonl", **keys):
    return show(write_spec([source(name, rows, **keys)]), "--limit", len(rows))


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet", "arrow"])
def test_every_format_gives_the_templates_the_same_values(form):
    path = str(ARROW / f"tickets.{form}")
    if not Path(path).exists():
        path = write(f"tickets.{form}", NESTED)
    prompt = "{{ subject }} ({{ meta.lang }}, {{ meta.tags | join('+') }}){{ row['Ticket Body'] }}"
    keys = {"path": path, "system": SYSTEM, "prompt": prompt, "response": "{{ label | tojson }}"}
    texts, said = show(write_spec([keys]), "--limit", 2)
    assert texts == [
        chat("Lamp (en, a+b)It flickers.", '{"team": "light", "area": "é"}', SYSTEM),
        chat("Café (fr, )", '{"team": "food", "area": "z"}', SYSTEM),
    ]
    assert re.findall("has the column '(.*?)'", said) == ["mood"]
    said = refusal("validate", write_spec([keys | {"prompt": "{{ subjcet }}"}]))
    assert re.search(rf"tickets.{form}:\d.*'subjcet'.*did you mean 'Subject'", said), said


@pytest.mark.parametrize(
    ("row", "keys", "asked", "answer"),
    [
        ({"a": "x", "answer": "y"}, {"prompt": "<{{ a }}>"}, "<x>", "y"),
        ({"a": "x", "label": False}, {"prompt": "<{{ a }}>"}, "<x>", "false"),
        ({"a": "x", "b": "y"}, {"prompt": "{{ a }}", "columns": {"response": "b"}}, "x", "y"),
        ({"question": "x", "input": "i", "b": 2}, {"response": "{{ b + 1 }}"}, "x\ni", "3"),
        ({"a": "x", "b": "y"}, {"response": "{{ b }}!", "columns": {"prompt": "a"}}, "x", "y!"),
        # A column that a template reads has no second use.
        (
            {"system": "s", "context": "c c", "weight": 0, "label": False},
            {"prompt": "{{ system }} {{ context }} {{ weight }}", "response": "{{ label }}"},
            "s c c 0",
            "False",
        ),
        (
            {"choices": ["p", "q"], "answer": 1},
            {
                "prompt": "{% for c in choices %}{{ loop.index }}{{ c }}{% endfor %}",
                "response": "{{ choices[answer] }}",
            },
            "1p2q",
            "q",
        ),
        (
            {"a": "x", "output": "y"},
            {"prompt": "{{ a }}{{ b | default('-') }}{% if c is defined %}{{ c }}{% endif %}"},
            "x-",
            "y",
        ),
        (
            {"a": 1, "b": "é"},
            {"prompt": "{{ row | tojson }}", "response": "{{ a }}"},
            '{"a": 1, "b": "é"}',
            "1",
        ),
        # What a record holds stays text.
        ({"a": "{{ 1 + 1 }}", "output": "y"}, {"prompt": "{{ a }}"}, "{{ 1 + 1 }}", "y"),
    ],
)
def test_a_template_goes_with_named_and_detected_columns(row, keys, asked, answer):
    texts, said = shown([row], **keys)
    assert texts == [chat(asked, answer)]
    assert "Warning" not in said


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ("{{ subject }} {{ context }}{{ choices }}", "writes as Python prints it"),
        ("{{ subject }} {{ choices[0] }}", "'context', which is not read"),
        ("{{ subject }} {{ context }}", "'choices', which is not read"),
        ("{subject}", "gets the same `prompt` in every record"),
    ],
)
def test_what_a_template_leaves_out_or_garbles_is_warned_of(prompt, words):
    row = {"subject": "s", "context": "c c", "choices": ["p", "q"], "answer": "a"}
    assert words in shown([row], prompt=prompt)[1]


@pytest.mark.parametrize(
    ("keys", "pattern"),
    [
        ({"prompt": "{{ subject "}, r"data\.train\[0\]\.prompt: line 1"),
        ({"response": "\n{% if %}"}, r"data\.train\[0\]\.response: line 2"),
        ({"prompt": "{{ subject }}{% if bdy %}x{% endif %}"}, r"a\.jsonl:1.*did you mean 'body'"),
        ({"prompt": "{{ subject }}{{ row['bdy'] | trim }}"}, "did you mean 'body'"),
        ({"prompt": "x{{ bdy | default('') }}"}, "did you mean 'body'"),
        ({"prompt": "{{ due_date }}"}, r'write row\["Due date"\]'),
        ({"prompt": "{{ meta.lnag }}"}, "'lnag' is undefined; did you mean 'lang'"),
        ({"prompt": "{{ [meta] | map(attribute='x') | join }}!"}, "'x' is undefined"),
        ({"response": "{{ team[9] }}!"}, "no item with that index"),
        ({"response": "{{ team[:0] }}"}, "`response` gives an empty text"),
        ({"response": ""}, "expected an answer beside `prompt`.*columns.response"),
        ({"columns": {"prompt": "body"}}, r"columns\.prompt: cannot go with the template"),
        ({"prompt": "{% include 'a.jsonl' %}"}, r"\.prompt: line 1"),
        (
            {"prompt": "{% for i in range(9999) %}{% for j in range(9999) %}" + "{% endfor %}" * 2},
            r"a\.jsonl:1: `prompt`.*the template",
        ),
    ],
)
def test_a_faulty_template_is_refused_with_its_key(keys, pattern):
    rows = [row | {"Due date": "May", "meta": {"lang": "en"}} for row in TICKETS]
    said = refusal("validate", write_spec([source("a.jsonl", rows, **SHAPED | keys)]))
    assert re.search(pattern, said), said


def test_a_misspelt_column_is_found_whatever_separates_the_cells():
    Path("a.csv").write_text("subject;body;answer\nLamp;It flickers.;light\n")
    said = refusal("validate", write_spec([{"path": "a.csv", "prompt": "{{ bdy }}"}]))
    assert re.search(r"a\.csv:1.*did you mean 'body'", said), said


def test_each_key_is_part_of_the_shards_name():
    for keys in [{}, {"system": "Other."}, {"prompt": "{{ body }}"}, {"response": "{{ team }}."}]:
        shown(TICKETS, **SHAPED | keys)
    assert len(list(Path("cache/traind/shards").glob("*.shard"))) == 4


def test_system_is_for_the_examples_that_have_none():
    own = {"role": "system", "content": "Own."}
    rows = [
        {"messages": turns("a", "b")},
        {"messages": [own, *turns("a", "b")]},
        {"messages": turns("a", "b"), "system": "Own."},
    ]
    texts, said = shown(rows, system=SYSTEM)
    assert texts == [chat("a", "b", system) for system in (SYSTEM, "Own.", "Own.")]
    assert "system" not in said
    assert "no example that takes `system`" in shown(rows[1:], system=SYSTEM)[1]


@pytest.mark.parametrize(
    ("objective", "row", "keys"),
    [
        ("dpo", {"q": "a", "chosen": "y", "rejected": "n"}, {"prompt": "{{ q }}"}),
        (
            "orpo",
            {"q": "a", "x": "y", "z": "n"},
            {"prompt": "{{ q }}", "columns": {"chosen": "x", "rejected": "z"}},
        ),
        ("dpo", {"prompt": "a", "chosen": "y", "rejected": "n"}, {}),
        ("dpo", {"chosen": turns("a", "y"), "rejected": turns("a", "n")}, {}),
        ("kto", {"q": "a", "r": "y", "label": True}, {"prompt": "{{ q }}", "response": "{{ r }}"}),
    ],
)
def test_preferences_take_the_keys_too(objective, row, keys):
    trainer = {"objective": {"type": objective}, "batch_size": 2}
    spec = write_spec([source("a.jsonl", [row] * 2, system=SYSTEM, **keys)], trainer=trainer)
    [text], _ = show(spec, "--limit", 1)
    asked = chat("a", "", SYSTEM).split("⟦")[0]
    assert f"{asked}⟦y" in text
    assert (f"{asked}⟦n" in text) == (objective != "kto")


@pytest.mark.parametrize("keys", [{"system": "s"}, {"train_on": "last"}])
@pytest.mark.parametrize("row", [{"text": "A text."}, {"input_ids": [5, 6, 7]}])
def test_texts_and_ids_refuse_the_keys_of_conversations(keys, row):
    said = refusal("validate", write_spec([source("a.jsonl", [row], **keys)]))
    assert re.search(f"`{next(iter(keys))}.*applies only to conversations", said), said


@pytest.mark.parametrize("keys", [{"response": "{{ chosen }}"}, {"train_on": "last"}])
def test_pairs_refuse_the_keys_of_single_answers(keys):
    pairs = source("a.jsonl", [{"prompt": "a", "chosen": "y", "rejected": "n"}], **keys)
    said = refusal("validate", write_spec([pairs], trainer={"objective": {"type": "dpo"}}))
    assert f"data.train[0].{next(iter(keys))}: suits" in said


def test_an_answer_that_is_an_object_or_a_list_is_its_json_text():
    labels = [
        {"z": "é", "a": [1, 2.5, None, True]},
        ["b", "a"],
        [],
        {"from": "Oslo", "to": "Rome"},
        [{"role": "cook", "name": "Al"}],
    ]
    meant = [[{"type": "text", "text": "t"}], {"role": "assistant", "content": "t"}]
    rows = [{"prompt": "p", "response": label} for label in labels + meant]
    texts, said = shown(rows)
    answers = [json.dumps(label, ensure_ascii=False) for label in labels] + ["t", "t"]
    assert (texts, "Warning" in said) == ([chat("p", answer) for answer in answers], False)
    # A job that skipped such records must resume without them.
    assert "'response' is not text" in refusal(
        "validate", "job.json", "--set=data.reader_version=2"
    )
    entities = [{"prompt": "p", "response": [{"text": "Oslo", "type": "city"}]}]
    assert "taken for the parts of a text" in shown(entities)[1]


MARKED = (
    "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content }}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}{% endif %}{% endfor %}"
)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"template": "chatml"},
        {"template": "marked.jinja"},
        {"roles": {"assistant": {"prefix": "A:", "suffix": "<|im_end|>"}}},
    ],
)
def test_train_on_last_trains_only_the_last_answer(keys):
    Path("marked.jinja").write_text(MARKED)
    flagged = turns("a", "one", "b", "two")
    flagged[3]["weight"] = 0
    chats = [
        turns("a", "one", "b", "one", "c", "one"),
        turns("a", "one", "b", "two", "c"),
        flagged,
        turns("a", "one", "b" * 300, "cut"),
        turns("a", "only"),
    ]
    rows = [{"messages": chat} for chat in chats]
    texts, said = show(write_spec([source("a.jsonl", rows, train_on="last", **keys)]), "--limit", 3)
    trained = [re.findall("⟦(.*?)⟧", text, re.DOTALL) for text in texts]
    assert trained == [[f"{answer}<|im_end|>"] for answer in ("one", "two", "only")]
    assert texts[0].split("⟦")[0].count("one") == 2
    assert "last answer is marked as context" in said and "2 with nothing to train on" in said
