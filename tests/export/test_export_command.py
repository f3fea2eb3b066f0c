"""`trainctl export`: merging, types, the model card, and the path that it writes."""

import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from exporting import (
    MODELS,
    export,
    gguf,
    load_tensors,
    our_answers,
    quickly,
    random_llama,
    recorded_model,
    refusal,
    save_tensors,
    serve,
    trainctl,
    write_letter_tokenizer,
)
from harness import BIN, DATA, eventually, write_spec

UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture
def model(tmp_path):
    write_letter_tokenizer(random_llama(tmp_path / "model"))
    return tmp_path / "model"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """A model that two ranks trained in shards, and a QLoRA job on it that adds tokens."""
    folder = tmp_path_factory.mktemp("private")
    spec = write_spec(folder, 2, ranks=2, trainer={"shard_weights": True}, tags=["a: b"])
    trainctl("run", spec, "--output-dir", folder / "full")
    chats = {"path": str(DATA / "chats.jsonl"), "template": "chatml", "eval_fraction": 0.05}
    task = {"path": str(DATA / "tickets_test.csv"), "metric": "exact_match"}
    adapting = {
        "model": {
            "from": str(folder / "full"),
            "quantize": "nf4",
            "lora": {"r": 2, "merge": True},
            "add_tokens": ["<|im_start|>", "<|im_end|>"],
        },
        "data": {"max_seq_len": 512, "train": [chats | {"name": "my_chats"}]},
        "trainer": {"learning_rate": 1e-2, "batch_size": 2, "train_steps": 3},
        "resources": {"ranks": 1},
        "eval": {"tasks": [task | {"name": "a|b", "limit": 2, "max_tokens": 2}]},
    }
    spec.write_text(json.dumps(adapting))
    trainctl("run", spec, "--output-dir", folder / "lora")
    return folder


def contents(folder, leaving=()):
    files = [file for file in folder.iterdir() if file.name not in leaving]
    return {file.name: file.read_bytes().removesuffix(b"\n") for file in files}


def newest_checkpoint(output):
    return max((output / "checkpoints").iterdir())


def test_an_adapter_is_merged_as_its_job_merged_it(jobs, tmp_path):
    expected = contents(jobs / "lora/model", leaving=["merged_base.json"])
    for index, source in enumerate([jobs / "lora/adapter", newest_checkpoint(jobs / "lora")]):
        export(source, tmp_path / str(index))
        assert contents(tmp_path / str(index), leaving=["README.md"]) == expected


def test_a_sharded_checkpoint_gives_the_jobs_model_in_any_number_of_files(jobs, tmp_path):
    export(newest_checkpoint(jobs / "full"), tmp_path / "out", "--max-shard-size", "20kB")
    assert len(list((tmp_path / "out").glob("model-*.safetensors"))) > 1
    np.testing.assert_equal(load_tensors(tmp_path / "out"), load_tensors(jobs / "full/model"))
    assert "no final results" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize("name", quickly(["gemma3", "mixtral"], 1))
def test_a_folder_keeps_the_published_layout_and_the_vision_tower(name, tmp_path):
    export(recorded_model(name, tmp_path / "model"), tmp_path / "out")
    np.testing.assert_equal(load_tensors(tmp_path / "out"), load_tensors(MODELS / name))


def test_a_4_bit_checkpoint_is_exported_with_its_rounded_values(tmp_path):
    shutil.copytree(MODELS / "llama_tied/four_bit", tmp_path / "model")
    write_letter_tokenizer(tmp_path / "model")
    export(tmp_path / "model", tmp_path / "out", "--dtype", "fp32")
    assert "quantization_config" not in json.loads((tmp_path / "out/config.json").read_text())
    rows = [{"prompt": "somewords"}]
    assert our_answers(tmp_path / "out", tmp_path, rows, "--max-tokens", "20") == our_answers(
        tmp_path / "model", tmp_path, rows, "--max-tokens", "20"
    )


def test_llama_cpp_has_an_adapters_new_tokens_and_template(jobs, tmp_path):
    export(jobs / "lora/adapter", tmp_path / "out.gguf", "--dtype", "f32")
    chat = [{"role": "user", "content": "Two pens, café."}]
    (ours,) = our_answers(
        jobs / "lora/adapter", tmp_path, [{"messages": chat}], "--max-tokens", "1"
    )
    with serve(tmp_path / "out.gguf") as server:
        assert server.chat_ids(chat) == ours["prompt_ids"]
        assert server.answer(chat, logit_bias=[[258, 1000]]) == ("", "stop")


def test_the_card_has_the_base_data_settings_and_results_but_no_folder(jobs, tmp_path):
    export(jobs / "lora", tmp_path / "out")
    export(jobs / "full", tmp_path / "out.gguf")
    card = (tmp_path / "out/README.md").read_text()
    loss = json.loads((jobs / "lora/summary.json").read_text())["eval"]["my_chats"]
    assert "This is `full` with a LoRA adapter merged in" in card
    assert f"| `my_chats` | {loss['before']:.4f} | {loss['after']:.4f} |" in card
    assert "| `my_chats` | `chats.jsonl` | Training | 114 |" in card
    assert "| `orders.jsonl` | Training, by an earlier job |" in card
    assert "| `a\\|b` | `exact_match` | 2 | 0.0000 ± 0.0000 | 0.0000 ± 0.0000 |" in card
    settings = yaml.safe_load(card.split("```yaml")[1].split("```")[0])
    assert settings["trainer"]["learning_rate"] == 1e-2
    assert "base_model" not in yaml.safe_load(card.split("---\n")[1])
    beside = (tmp_path / "out.gguf.md").read_text()
    assert yaml.safe_load(beside.split("---\n")[1])["tags"] == ["a: b", "gguf", "traind"]
    assert gguf().GGUFReader(tmp_path / "out.gguf").fields["traind.model_card"].contents() == beside
    for written in [(tmp_path / "out.gguf").read_bytes(), *contents(tmp_path / "out").values()]:
        assert bytes(jobs) not in written and bytes(DATA) not in written


def tensors_of(file):
    return {tensor.name: tensor for tensor in gguf().GGUFReader(file).tensors}


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_the_quantised_bytes_are_the_gguf_packages(kind, tmp_path):
    # A matrix of this width is converted in two slices, by several threads.
    model = random_llama(tmp_path / "model", width=1056)
    write_letter_tokenizer(model)
    tensors = load_tensors(model)
    rows = tensors[UP]
    rows[0] = 0
    rows[1] = -0.0
    rows[2] = np.resize([127, -127, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997], 1056)
    rows[3] = np.resize([-8, 8, 7.5, -7.5, 0.5, -0.5, 1, 3.5], 1056)
    rows[4:40] *= np.logspace(-30, 5, 36, dtype=np.float32)[:, None]
    save_tensors(tensors, model)
    export(model, tmp_path / "exact.gguf", "--dtype", "fp32")
    export(model, tmp_path / "rounded.gguf", "--quantize", kind)
    exact, rounded = tensors_of(tmp_path / "exact.gguf"), tensors_of(tmp_path / "rounded.gguf")
    np.testing.assert_equal(exact["blk.0.ffn_up.weight"].data, rows)
    assert len(rounded) == len(tensors)
    for name, tensor in rounded.items():
        expected = "F32" if "norm" in name else "Q8_0" if name == "token_embd.weight" else kind
        assert tensor.tensor_type.name == expected
        theirs = gguf().quants.quantize(np.array(exact[name].data), tensor.tensor_type)
        assert tensor.data.tobytes() == theirs.tobytes(), name


def test_the_default_type_follows_the_model_and_odd_rows_stay_in_f16(jobs, tmp_path):
    def type_of(model, *flags):
        notices = export(model, tmp_path / "out.gguf", "--overwrite", *flags)
        return tensors_of(tmp_path / "out.gguf")["blk.0.ffn_up.weight"].tensor_type.name, notices

    assert type_of(jobs / "full")[0] == "F16"
    assert type_of(jobs / "lora/adapter")[0] == "BF16"
    kind, notices = type_of(recorded_model("llama_tied", tmp_path / "odd"), "--quantize", "q4_0")
    assert kind == "F16" and "15 matrices stay in F16" in notices


@pytest.mark.parametrize(
    ("value", "out", "flags", "error"),
    quickly(
        [
            (7e4, "out.gguf", [], "overflows F16"),
            (-7e4, "out", ["--dtype", "fp16"], "overflows fp16"),
            (6e5, "out.gguf", ["--quantize", "q4_0"], "overflows Q4_0"),
            (np.nan, "out", [], "nan"),
        ],
        1,
    ),
)
def test_a_value_that_does_not_fit_is_an_error(value, out, flags, error, model):
    tensors = load_tensors(model)
    tensors[UP][3, 5] = value
    save_tensors(tensors, model)
    message = refusal(model, model.parent / out, *flags, code=1)
    assert UP in message and error in message
    if "--dtype bf16" in message:
        export(model, model.parent / out, "--dtype", "bf16")


@pytest.mark.parametrize(
    ("flags", "flag"),
    quickly(
        [
            (["--format", "hf", "--quantize", "q8_0"], "--quantize"),
            (["--quantize", "q5_k"], "--quantize"),
            (["--quantize", "q8_0", "--dtype", "bf16"], "--dtype"),
            (["--context-length", "8"], "--context-length"),
            (["--format", "gguf", "--context-length", "99999999"], "--context-length"),
            (["--format", "gguf", "--max-shard-size", "1GB"], "--max-shard-size"),
            (["--max-shard-size", "large"], "--max-shard-size"),
        ],
        1,
    ),
)
def test_a_flag_that_cannot_take_effect_is_refused(flags, flag, model):
    assert flag in refusal(model, model.parent / "out", *flags)


@pytest.mark.parametrize("name", ["out", "out.gguf"])
def test_only_overwrite_replaces_an_export(name, model):
    out = model.parent / name
    weights = out if out.suffix else out / "model.safetensors"
    export(model, out, "--dtype", "fp32")
    first = weights.read_bytes()
    assert "give --overwrite" in refusal(model, out, "--dtype", "bf16")
    assert weights.read_bytes() == first
    export(model, out, "--dtype", "bf16", "--overwrite")
    assert weights.stat().st_size < len(first)


def test_an_export_that_a_job_started_from_is_kept_and_hands_on_its_card(jobs, tmp_path):
    base = tmp_path / "base"
    export(jobs / "full", base)
    spec = write_spec(tmp_path, 1, name=f"tiny path={tmp_path}/a b.jsonl")
    trainctl("run", spec, "--output-dir", tmp_path / "job", "--set", f"model={{from: {base}}}")
    assert "or its base" in refusal(tmp_path / "job", base, "--overwrite")
    export(tmp_path / "job", tmp_path / "first")
    export(tmp_path / "first", tmp_path / "second")
    first, second = ((tmp_path / name / "README.md").read_text() for name in ("first", "second"))
    assert first[first.index("## Results") : first.index("<!--")] in second
    assert str(tmp_path) not in first + second


def test_nothing_but_an_export_is_ever_replaced(model, tmp_path):
    before = contents(model)
    assert "is to be exported" in refusal(model, model, "--overwrite")
    weights = model / "model.safetensors"
    assert "not an exported model" in refusal(model, weights, "--format", "gguf", "--overwrite")
    assert contents(model) == before
    shutil.copytree(model, tmp_path / "clone")
    (tmp_path / "clone/.git").mkdir()
    assert "not an exported model" in refusal(model, tmp_path / "clone", "--overwrite")
    (tmp_path / "clone/.git").rmdir()
    assert "no card that traind wrote" in refusal(model, tmp_path / "clone", "--overwrite")
    export(model, tmp_path / "used")
    (tmp_path / "used/notes.txt").write_text("Mine")
    assert "it holds notes.txt" in refusal(model, tmp_path / "used", "--overwrite")
    (tmp_path / "out.gguf.md").write_text("Edited")
    assert "out.gguf.md is kept" in export(model, tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf.md").read_text() == "Edited"


def export_with_size_limit(model, out, size, ignore_signal):
    """Beyond `size` bytes of a file, the kernel kills the process, or else fails the write."""

    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN if ignore_signal else signal.SIG_DFL)

    return trainctl("export", model, "--out", out, "--overwrite", check=False, preexec_fn=limit)


@pytest.mark.parametrize("name", ["out", "out.gguf"])
def test_a_crash_or_a_full_disk_leaves_the_path_as_it_was(name, model):
    out = model.parent / name
    partial = model.parent / f"{name}.traind-partial"
    weights = out if out.suffix else out / "model.safetensors"
    # Below 1 KiB, OpenMP would leave an empty file in /dev/shm, which kills the next process that
    # gets the same id.
    assert export_with_size_limit(model, out, 2_000, False).returncode == -signal.SIGXFSZ
    assert partial.exists() and not out.exists()
    export(model, out, "--dtype", "bf16")
    whole = weights.read_bytes()
    assert export_with_size_limit(model, out, 15_000, False).returncode == -signal.SIGXFSZ
    assert export_with_size_limit(model, out, 15_000, True).returncode == 1
    assert weights.read_bytes() == whole and not partial.exists()


def test_an_export_holds_its_path_and_cleans_up_when_interrupted(model, tmp_path):
    # The export's first notice blocks on a full pipe, so it stays in the middle of its work.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writer, b"x" * 4096)
    os.set_blocking(writer, True)
    out = tmp_path / "out.gguf"
    with subprocess.Popen(
        [BIN / "trainctl", "export", model, "--out", out], stderr=writer
    ) as first:
        try:
            eventually(lambda: f" {first.pid} " in Path("/proc/locks").read_text())
            assert "another export is writing" in refusal(model, out)
            first.terminate()
            assert first.wait(timeout=60) == 1
        finally:
            first.kill()
            os.close(reader)
            os.close(writer)
    assert list(tmp_path.iterdir()) == [model]
