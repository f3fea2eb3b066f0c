"""Runs small jobs whose files could be misread in silence, each from a folder of testdata/.

The folders' contents are model-written. The unit tests beside each reader cover the other
inputs of each kind.
"""

import json
import os
import re
from pathlib import Path

import pytest
from harness import BIN, run

CASES = Path(__file__).parent / "testdata"
END = "<|endoftext|>"
LAMPS = f"Which shelf has the lamps?\n⟦Shelf 4.{END}⟧"

# Each case has texts that `data show` must print, texts that it must not, and words of a notice.
SHOWN = {
    "arrow_folder": (["⟦"], [], []),
    "blank_text_rows": (["B⟦arges carried salt."], [], ["blank"]),
    "choices_in_letter_columns": ([f"A. chalk\nB. wool\nC. zinc\nD. glass\n⟦C{END}⟧"], [], []),
    "doubled_bos": (["<s>"], ["<s><s>", "<s>⟦<s>"], ["start token"]),
    "doubled_eos_answer": (["⟦Shelf 4.<|im_end|>⟧"], [], ["stop token"]),
    "doubled_eos_text": (["idle.</s>⟧"], [], ["end token"]),
    "gemini_contents": ([f"Be brief.\n{LAMPS}"], [], []),
    "hub_dataset_split_folders": (["TRAIN MORE"], ["DEV", "TEST"], ["train", "split"]),
    "input_output_only": ([LAMPS], [], []),
    "ipython_role": ([f"⟧40\n⟦Forty.{END}⟧"], [], []),
    "kto_label_false": (["We will send another."], ["Not my problem.", "Go away."], ["label"]),
    "kto_tag_false": (["A chisel."], ["A spanner."], ["kto_tag"]),
    "parquet_json_turns": (["⟦"], ['"role"'], []),
    "parts_with_value": ([LAMPS], [], []),
    "polish_cp1250_csv": ([], [], ["Windows-1252", "encoding"]),
    "preference_messages_history_trained": (["⟦Check the fuse"], ["⟦Buy", "suffer"], []),
    "preference_prompt_doubled": ([f"⟧\n{LAMPS}"], ["Dunno"], []),
    "prompt_already_templated_inst": (["<s>[INST] Which shelf has the lamps? [/INST]"], [], []),
    "reasoning_column_csv": (["⟦<think>\nIt is five times seven.\n</think>"], [], []),
    "reasoning_content_lost": (["⟦Yes."], [], ["reasoning_content", "template"]),
    "reasoning_key_in_turn": (["It is twice seven.", "It is three squared."], [], []),
    "system_prompt_beside_messages": (["<|im_start|>system\nReply in capitals."], [], []),
    "table_named_txt": (["⟦"], ["\\x09"], []),
    "turkish_cp1254_csv": ([], [], ["Windows-1252", "encoding"]),
    "turn_flag_spellings": (["k-a-t", "⟦c-a-t"], ["⟦k-a-t"], []),
    "turn_train_false": (["It is 9.", "⟦It is 7."], ["⟦It is 9."], []),
    "turns_python_repr_csv": ([LAMPS], [], []),
    "turns_under_text_list": ([LAMPS], [], []),
    "turns_under_text_python_csv": ([LAMPS], [], []),
}


@pytest.fixture
def trainctl(tmp_path):
    def call(command, case, *flags, check=True):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        spec = CASES / case / "spec.yaml"
        return run(BIN / "trainctl", *command.split(), spec, *flags, check=check, env=environment)

    return call


@pytest.fixture
def examples(trainctl):
    def show(case):
        shown = trainctl("data show", case, "-o", "json").stdout
        return [json.loads(line) for line in shown.splitlines()]

    return show


def token_ids(tokenizer):
    file = json.loads((CASES / tokenizer / "tokenizer.json").read_text())
    return file["model"]["vocab"] | {each["content"]: each["id"] for each in file["added_tokens"]}


@pytest.mark.parametrize("case", SHOWN)
def test_the_model_sees_what_the_file_means(trainctl, case):
    present, absent, words = SHOWN[case]
    result = trainctl("data show", case, "--limit", "8")
    assert [text for text in present if text not in result.stdout] == [], result.stdout
    assert [text for text in absent if text in result.stdout] == [], result.stdout
    assert [word for word in words if word not in result.stderr] == [], result.stderr


@pytest.mark.parametrize(
    ("case", "encoding", "text"),
    [("polish_cp1250_csv", "cp1250", "Leżą na małym"), ("turkish_cp1254_csv", "cp1254", "Yağmur")],
)
def test_the_named_encoding_gives_the_right_letters(trainctl, case, encoding, text):
    result = trainctl("data show", case, "--set", f"data.train.0.encoding={encoding}")
    assert text in result.stdout
    assert "1252" not in result.stderr


@pytest.mark.parametrize(
    "record",
    [
        {"text": " <s>Idle.</s>\n"},
        {"text": "<s><s>Idle.</s></s>"},
        {"system": "<s>Be brief.", "prompt": "Where?", "response": "Here.</s></s>"},
        {"prompt": "<s> <s>Where?", "response": "Here."},
    ],
)
def test_a_start_or_end_token_appears_once_wherever_the_data_has_it(trainctl, tmp_path, record):
    path = tmp_path / "data.jsonl"
    path.write_text(json.dumps(record))
    source = {"path": str(path)} | ({} if "text" in record else {"template": "llama2"})
    sources = f"data.train={json.dumps([source])}"
    result = trainctl("data show", "doubled_bos", "--limit", "1", "--set", sources)
    assert (result.stdout.count("<s>"), result.stdout.count("</s>")) == (1, 1), result.stdout
    assert "only once" in result.stderr


def test_token_ids_keep_their_labels(examples):
    first = examples("pretokenized_ids")[0]
    assert first["input_ids"] == [72, 105, 10, 79, 107, 256]
    assert first["labels"] == [-100, -100, -100, 79, 107, 256]


def test_added_tokens_strip_their_spaces(examples):
    ids = token_ids("added_token_strips/tokenizer")
    assert examples("added_token_strips")[0]["input_ids"][:3] == [ids["a"], ids["</s>"], ids["b"]]


def test_a_thousand_added_tokens_are_found(examples):
    ids = token_ids("_models/many_tokens")
    expected = [ids["a"], ids["<|reserved_special_token_1099|>"], ids["b"]]
    assert examples("many_added_tokens")[0]["input_ids"][:3] == expected


def test_tokens_of_the_tokenizers_config_are_added(examples):
    folder = "added_tokens_decoder_only/tokenizer"
    config = json.loads((CASES / folder / "tokenizer_config.json").read_text())
    ids = token_ids(folder)
    ids |= {each["content"]: int(key) for key, each in config["added_tokens_decoder"].items()}
    expected = [ids[token] for token in ("<think>", "a", "</think>", "b")]
    assert examples("added_tokens_decoder_only")[0]["input_ids"][:4] == expected


@pytest.mark.parametrize("case", ["lfs_data_parquet", "lfs_data_text", "lfs_weights_one_shard"])
def test_a_pointer_is_refused_by_name(trainctl, tmp_path, case):
    result = trainctl("run", case, "--output-dir", tmp_path / "out", check=False)
    assert result.returncode != 0
    assert "Git LFS" in result.stderr


def test_wrapped_weights_load_and_a_head_of_its_own_is_untied(trainctl, tmp_path):
    weights = set()
    for case in ["compiled_prefix_per_layer", "ddp_module_prefix"]:
        trainctl("run", case, "--output-dir", tmp_path / case)
        weights.add((tmp_path / case / "model/model.safetensors").read_bytes())
    assert len(weights) == 1
    result = trainctl("run", "tied_config_untied_head", "--output-dir", tmp_path / "out")
    assert re.search("Notice: .*tie", result.stderr)
    assert not json.loads((tmp_path / "out/model/config.json").read_text())["tie_word_embeddings"]


@pytest.mark.parametrize(
    ("case", "folder"), [("eos_text_mismatch", "model"), ("eos_only_in_config_adapter", "adapter")]
)
def test_the_export_stops_at_the_token_that_was_trained(trainctl, examples, tmp_path, case, folder):
    trained = [label for label in examples(case)[0]["labels"] if label != -100]
    trainctl("run", case, "--output-dir", tmp_path / "out")
    config = json.loads((tmp_path / "out" / folder / "generation_config.json").read_text())
    ends = config["eos_token_id"]
    assert trained[-1] in (ends if isinstance(ends, list) else [ends])


@pytest.mark.parametrize("case", ["small_dataset_one_step", "small_dataset_one_step_lora"])
def test_a_small_file_gets_enough_steps(trainctl, tmp_path, case):
    trainctl("run", case, "--output-dir", tmp_path / "out")
    assert json.loads((tmp_path / "out/summary.json").read_text())["steps"] >= 15
