"""`trainctl evaluate`."""

import json
import os
import random
import shutil
import subprocess

import pytest
from colours import STUDENT, read_rows, summary_of, trainctl, write_rows
from harness import BIN, ROOT

RECORDED = ROOT / "tests/testdata/evaluation"


def evaluate(folder, data, *arguments):
    """The results, each example's, and what was said on standard error."""
    saved = folder / "saved.jsonl"
    done = trainctl("evaluate", *arguments, "--data", data, "--save-examples", saved, "-o", "json")
    return json.loads(done.stdout)["results"], read_rows(saved), done.stderr


@pytest.mark.parametrize(
    "case", read_rows(RECORDED / "expected.jsonl"), ids=lambda case: " ".join(case["flags"][1:4])
)
def test_each_example_has_the_result_of_lm_evaluation_harness(tmp_path, case):
    [result], examples, _ = evaluate(tmp_path, RECORDED / case["data"], STUDENT, *case["flags"])
    for ours, theirs in zip(examples, case["examples"], strict=True):
        for key, value in theirs.items():
            assert ours[key] == (pytest.approx(value, abs=1e-4) if type(value) is list else value)
    assert 0 < result["value"] == sum(example["correct"] for example in examples) / len(examples)


def test_models_side_by_side_have_the_scores_that_their_job_measured(colours, tmp_path):
    trained, data = colours / "trained", colours / "test.jsonl"
    summary = summary_of(trained)
    (base, tuned, again), examples, _ = evaluate(tmp_path, data, STUDENT, trained, STUDENT)
    assert [base["value"], tuned["value"]] == pytest.approx(
        [summary["eval"]["test"]["before"], summary["eval"]["test"]["after"]], abs=1e-5
    )
    assert (tuned["model"], tuned["metric"], tuned["examples"]) == (str(trained), "loss", 20)
    assert tuned["beyond_noise"] and tuned["difference"] < 0 < tuned["difference_stderr"]
    assert (again["beyond_noise"], again["p_value"], "p_value" in base) == (False, 1, False)
    assert [example["example"] for example in examples] == [*range(20)] * 3

    flags = ["--metric", "exact_match", "--max-tokens", 8]
    (base, tuned), _, _ = evaluate(tmp_path, data, STUDENT, trained, *flags)
    scores = summary["tasks"]["test-exact_match"]
    for result, score in [(base, scores["before"]), (tuned, scores["after"])]:
        assert (result["value"], result["stderr"]) == (score["value"], score["standard_error"])
    table = trainctl("evaluate", trained, STUDENT, "--data", data, *flags).stdout
    assert "worse, beyond noise" in table.splitlines()[2]


def test_losses_over_other_tokens_are_not_compared(colours, tmp_path):
    other = shutil.copytree(STUDENT, tmp_path / "other")
    template = other / "chat_template.jinja"
    template.write_text(template.read_text().replace("<|im_end|>", "..<|im_end|>"))
    table = trainctl("evaluate", STUDENT, other, "--data", colours / "test.jsonl").stdout
    assert "not comparable" in table


def test_answers_are_reduced_as_the_flags_say(colours, tmp_path):
    answers = ["It is  BLUE.", "blue", "No. 1 is b,lue", "green or blue", "blue or green"]
    rows = [{"thing": "60 sky", "colour": answer} for answer in answers]
    data = write_rows(tmp_path / "sky.jsonl", rows)

    def verdicts(*flags):
        columns = ["--columns", "prompt=thing,response=colour", "--metric", "exact_match"]
        _, examples, said = evaluate(tmp_path, data, colours / "trained", *columns, *flags)
        return "".join("y" if example["correct"] else "n" for example in examples), said

    assert verdicts()[0] == "nynnn"
    assert verdicts("--pattern", r"(?i)blue|green", "--ignore-case")[0] == "yynny"
    assert verdicts("--pattern", r"([a-z,]+)\b", "--match", "last", "--ignore", ",")[0] == "nyyyn"
    assert verdicts("--stop", "u", "--ignore", "ue", "--limit", 2)[0] == "ny"
    found, said = verdicts("--pattern", r"\d", "--max-tokens", 2)
    assert found == "nnnnn"
    assert "finds nothing in 5 of 5" in said and "5 of 5 answers were cut" in said


def test_any_listed_answer_is_right(colours, tmp_path):
    rows = [{"question": "60 sky", "answers": right} for right in (["azure", "blue"], ["a", "b"])]
    data = write_rows(tmp_path / "aliases.jsonl", rows)
    _, examples, said = evaluate(tmp_path, data, colours / "trained", "--metric", "exact_match")
    assert ([example["correct"] for example in examples], said) == ([True, False], "")


def test_an_answer_on_which_the_pattern_gives_up_is_wrong(colours, tmp_path):
    data = write_rows(tmp_path / "sky.jsonl", [{"prompt": "60 sky", "response": "1"}])
    flags = ["--metric", "exact_match", "--pattern", r"(*LIMIT_MATCH=5)((\w+?)+?)e"]
    _, [example], _ = evaluate(tmp_path, data, colours / "trained", *flags)
    assert (example["answer"], example["compared"]) == ("blue", None)


def test_base_applies_only_to_the_adapters(colours, tmp_path):
    data, adapter = colours / "test.jsonl", STUDENT.parent / "adapter"
    (_, tuned), _, _ = evaluate(tmp_path, data, STUDENT, adapter, "--base", STUDENT)
    assert tuned["difference"] != 0
    done = trainctl("evaluate", STUDENT, "--data", data, "--base", STUDENT, check=False)
    assert done.returncode == 2 and "none of the models is an adapter" in done.stderr


def test_a_checkpoint_that_is_removed_before_its_turn_is_still_scored(colours, tmp_path):
    checkpoint = shutil.copytree(
        min((colours / "trained/checkpoints").iterdir()), tmp_path / "gone"
    )
    # The command waits at the template, after it has opened the models.
    template = tmp_path / "pipe.jinja"
    os.mkfifo(template)
    command = [BIN / "trainctl", "evaluate", checkpoint, "--data", colours / "quiz.jsonl"]
    with subprocess.Popen([*command, "--metric", "choice", "--template", template]) as process:
        with template.open("w") as pipe:
            shutil.rmtree(checkpoint)
            pipe.write((STUDENT / "chat_template.jinja").read_text())
        assert process.wait(timeout=60) == 0


def test_every_form_of_a_choice_file_gives_the_same_results(tmp_path):
    rows = [("2 + 2?", ["3", "4", "1"], 1), ("Sky?", ["red", "green", "blue"], 2)]

    def write(name, row_of):
        return write_rows(tmp_path / name, [row_of(*row) for row in rows])

    files = [
        write("plain.jsonl", lambda q, c, i: {"question": q, "choices": c, "answer": i}),
        write("letters.jsonl", lambda q, c, i: {"query": q, "options": c, "answer": "abc"[i]}),
        write("labels.jsonl", lambda q, c, i: {"ctx": q, "endings": c, "label": str(i)}),
        write(
            "arc.jsonl",
            lambda q, c, i: {
                "question": q,
                "choices": {"text": c, "label": ["1", "2", "3"]},
                "answerKey": str(i + 1),
            },
        ),
        write(
            "lower.jsonl",
            lambda q, c, i: {"question": q, "answer": i} | dict(zip("abc", c, strict=True)),
        ),
        tmp_path / "columns.csv",
        tmp_path / "pandas.csv",
    ]
    files[-2].write_text(
        "\ufeffQuestion;A;B;C;Answer\r\n2 + 2?;3;4;1;B\r\nSky?;red;green;blue;blue\r\n"
    )
    files[-1].write_text(
        "question,choices,answer\n" + "".join(f'{q},"{c}",{i}.0\n' for q, c, i in rows)
    )
    results = []
    for file in files:
        _, examples, said = evaluate(tmp_path, file, STUDENT, "--metric", "choice")
        assert said == ""
        results.append([example | {"place": ""} for example in examples])
    assert [example["expected"] for example in results[0]] == [1, 2]
    assert results == [results[0]] * len(files)


@pytest.mark.parametrize("family", ["gemma3_text", "gpt2", "phi3", "mixtral", "qwen3_5_text"])
def test_choices_that_share_their_question_score_as_whole_sequences_do(tmp_path, family):
    model = shutil.copytree(ROOT / "worker/model/testdata" / family, tmp_path / "model")
    shutil.rmtree(model / "adapter")
    ids = {letter: i for i, letter in enumerate("<>~ abc")}
    tokenizer = {"model": {"type": "BPE", "vocab": ids, "merges": []}, "added_tokens": []}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "tokenizer_config.json").write_text('{"eos_token": "~"}')
    chance = random.Random(3)

    def word(most):
        return "".join(chance.choices("abc", k=chance.randint(1, most)))

    # They are too many for one pass.
    questions = [
        {"question": "ab" + word(12), "choices": [word(4) for _ in range(4)], "answer": 0}
        for _ in range(120)
    ]
    whole = []
    for row in questions:
        for choice in row["choices"]:
            asked, answered = ([ids[c] for c in text] for text in (row["question"], " " + choice))
            whole.append({"input_ids": asked + answered, "labels": [-100] * len(asked) + answered})
    data = write_rows(tmp_path / "questions.jsonl", questions)
    _, shared, _ = evaluate(tmp_path, data, model, "--metric", "choice")
    _, apart, _ = evaluate(tmp_path, write_rows(tmp_path / "whole.jsonl", whole), model)
    sums = [x for example in shared for x in example["log_likelihoods"]]
    # Phi-3's rope follows the length, of which a choice's last token is no part, as in the harness.
    short_context = json.loads((model / "config.json").read_text()).get(
        "original_max_position_embeddings"
    )
    for row, ours, alone in zip(whole, sums, apart, strict=True):
        if len(row["input_ids"]) - 1 != short_context:
            assert ours == pytest.approx(-alone["loss"] * alone["tokens"], abs=1e-4)


GOOD = {"question": "Q", "choices": ["a", "b"], "answer": 1}


@pytest.mark.parametrize(
    ("row", "flags", "code", "message"),
    [
        (GOOD | {"answer": 2}, "--metric choice", 1, "bad.jsonl:2: 'answer' names none of the 2"),
        (GOOD | {"choices": ["a"]}, "--metric choice", 1, "bad.jsonl:2: expected a list of at"),
        (
            GOOD | {"choices": ["a", ""]},
            "--metric choice",
            1,
            "bad.jsonl:2: 'choices' has an empty",
        ),
        (GOOD | {"question": "Q" * 300}, "--metric choice", 2, "bad.jsonl:2: the prompt has"),
        (GOOD | {"question": ""}, "--metric choice", 1, "bad.jsonl:2: the question is empty"),
        ({"question": "Q"}, "--metric exact_match", 1, "bad.jsonl:2: 'answer' is missing"),
        (GOOD, "--metric exact_match --pattern (", 2, "--pattern: the regular expression '('"),
        (GOOD, "--metric exact_match --match last", 2, "--match: needs a pattern"),
        (GOOD, "--metric choice --max-tokens 3", 2, "--max-tokens: applies only to"),
        (GOOD, "--normalize", 2, "--normalize: applies only to"),
        (GOOD, "--raw", 2, "--raw: does not apply to the metric loss"),
        (GOOD, "--limit 0", 2, "--limit: must be above 0"),
        (GOOD, "--columns promt=a", 2, "did you mean 'prompt'"),
        (GOOD, "--max-seq-len 999", 2, "takes at most 256"),
        (GOOD, "--save-examples bad.jsonl", 2, "--save-examples: must name a file, and not"),
        (GOOD, "--save-examples no/such.jsonl", 1, "--save-examples"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_file(tmp_path, row, flags, code, message):
    data = write_rows(tmp_path / "bad.jsonl", [GOOD, row])
    if "--save-examples" not in flags:
        flags += " --save-examples saved.jsonl"
    done = trainctl("evaluate", STUDENT, "--data", data, *flags.split(), check=False, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr
    assert read_rows(data) == [GOOD, row]
    assert {path.name for path in tmp_path.iterdir()} <= {"bad.jsonl", "cache"}
