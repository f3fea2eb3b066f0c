"""What the tests of `trainctl export` share: tiny models, and llama.cpp as the oracle."""

import contextlib
import functools
import importlib
import json
import os
import shutil
import struct
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
from harness import BIN, ROOT, eventually, fetch, free_port, run, tool

MODELS = ROOT / "worker/model/testdata"
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789.,;"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
TYPES = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16, "U8": np.uint8}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def trainctl(*arguments, **options):
    return run(BIN / "trainctl", *arguments, **options)


def export(model, out, *flags):
    """Returns what the command says on standard error."""
    result = trainctl("export", model, "--out", out, *flags, "-o", "json")
    files = out.rglob("*") if out.is_dir() else [out]
    size = sum(file.stat().st_size for file in files if file.is_file())
    assert json.loads(result.stdout) == {"path": str(out), "bytes": size}
    return result.stderr


def refusal(model, out, *flags, code=2):
    """Returns the error of an export that must fail, and leave nothing behind."""
    before = sorted(out.parent.iterdir())
    result = trainctl("export", model, "--out", out, *flags, check=False)
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    assert sorted(out.parent.iterdir()) == before
    return result.stderr


def quickly(cases, count):
    """Only the first `count` cases run without TRAIND_TEST_LONG, as each starts the worker."""
    return list(cases)[: None if os.environ.get("TRAIND_TEST_LONG") == "1" else count]


def need_hub():
    if os.environ.get("TRAIND_TEST_HUB") == "unreachable":
        pytest.skip("the hub is out of reach")


@functools.cache
def gguf():
    folder = run(ROOT / "tools/env/pip_folder.sh", "--no-deps", "gguf==0.19.0").stdout.strip()
    sys.path.append(folder)
    return importlib.import_module("gguf")


def parse_tensors(data):
    """Those of a safetensors file. bf16 becomes fp32."""
    start = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        values = np.frombuffer(data[start + begin : start + end], TYPES[entry["dtype"]])
        if entry["dtype"] == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        tensors[name] = values.reshape(entry["shape"]).copy()
    return tensors


def load_tensors(folder):
    files = sorted(folder.glob("model*.safetensors"))
    return {k: v for file in files for k, v in parse_tensors(file.read_bytes()).items()}


def save_tensors(tensors, folder):
    names = {np.dtype(kind): name for name, kind in TYPES.items()}
    header, end = {}, 0
    for name, values in tensors.items():
        offsets = [end, end := end + values.nbytes]
        header[name] = {
            "dtype": names[values.dtype],
            "shape": values.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    data = b"".join(values.tobytes() for values in tensors.values())
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_json(path, value):
    path.write_text(json.dumps(value))


def added_token(content, id, **options):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id, "content": content, "special": True} | flags | options


def write_letter_tokenizer(folder):
    """One for the 41 rows of the recorded models."""
    vocabulary = {token: id for id, token in enumerate(["<s>", "<|endoftext|>", *LETTERS])}
    write_json(
        folder / "tokenizer.json",
        {
            "added_tokens": [added_token("<s>", 0), added_token("<|endoftext|>", 1)],
            "pre_tokenizer": BYTE_LEVEL,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        },
    )


def recorded_model(name, folder, edit=dict, **keys):
    """Copies a model of worker/model/testdata, with other keys and `edit`ed tensors."""
    folder.mkdir()
    config = json.loads((MODELS / name / "config.json").read_text())
    config.get("text_config", config).update(keys)
    write_json(folder / "config.json", config)
    save_tensors(edit(load_tensors(MODELS / name)), folder)
    write_letter_tokenizer(folder)
    return folder


def recorded_adapter(name, base, folder):
    shutil.copytree(MODELS / name / "adapter", folder)
    config = json.loads((folder / "adapter_config.json").read_text())
    write_json(folder / "adapter_config.json", config | {"base_model_name_or_path": str(base)})
    return folder


def random_llama(folder, vocab_size=41, width=32, layers=1, **keys):
    """Has no tokenizer yet."""
    folder.mkdir()
    shapes = {"embed_tokens": (vocab_size, width), "norm": (width,)}
    matrices = [f"self_attn.{x}_proj" for x in "qkvo"] + [
        f"mlp.{x}_proj" for x in ["gate", "up", "down"]
    ]
    for layer in range(layers):
        shapes |= {f"layers.{layer}.{name}": (width, width) for name in matrices}
        shapes |= {f"layers.{layer}.{x}_layernorm": (width,) for x in ["input", "post_attention"]}
    random = np.random.default_rng(0)
    draw = functools.partial(random.standard_normal, dtype=np.float32)
    save_tensors({f"model.{k}.weight": 0.2 * draw(shape) for k, shape in shapes.items()}, folder)
    config = {
        "model_type": "llama",
        "vocab_size": vocab_size,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "tie_word_embeddings": True,
    }
    write_json(folder / "config.json", config | keys)
    return folder


def our_answers(model, folder, rows, *flags):
    (folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = trainctl(
        "generate", model, "--prompts", folder / "prompts.jsonl", *flags, "-o", "json"
    )
    return [json.loads(line) for line in result.stdout.splitlines()]


@functools.cache
def probe():
    run(ROOT / "tools/bazelw", "build", "//tests/parity:probe", cwd=ROOT)
    return ROOT / "bazel-bin/tests/parity/probe"


def our_logits(model, ids):
    """Those of the last position."""
    result = subprocess.run([probe(), model, *map(str, ids)], capture_output=True)
    assert result.returncode == 0, result.stderr
    return parse_tensors(result.stdout)["logits"][-1]


def their_logits(file, text):
    """Returns the text's ids, and the logits of its last position."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", "256", "-t", "1", "--fit", "off"]
    saving = ["--save-logits", "--logits-output-dir", file.parent, "--no-warmup"]
    run(tool("llama-debug", "llama"), "-m", file, "-p", text, *exact, *saving, errors="replace")
    stem = f"{file.parent}/llamacpp-{file.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32), np.fromfile(f"{stem}.bin", np.float32)


class Server:
    """llama-server on loopback."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def ready(self):
        with contextlib.suppress(OSError):
            return fetch(self.url + "/health")[0] == 200

    def post(self, path, **body):
        request = urllib.request.Request(self.url + path, json.dumps(body).encode())
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=300) as reply:
            return json.loads(reply.read().decode(errors="replace"))

    def ids(self, text):
        return self.post("/tokenize", content=text, add_special=True)["tokens"]

    def chat_ids(self, messages):
        return self.ids(self.post("/apply-template", messages=messages)["prompt"])

    def answer(self, messages, **options):
        """Returns the greedy answer's text, and why it ended."""
        body = {"messages": messages, "temperature": 0, "max_tokens": 60} | options
        choice = self.post("/v1/chat/completions", **body)["choices"][0]
        return choice["message"]["content"], choice["finish_reason"]


@contextlib.contextmanager
def serve(file):
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", str(port), "-c", "512", "-t", "1", "-np", "1"]
    command = [tool("llama-server", "llama"), "-m", file, *flags, "--no-warmup", "--fit", "off"]
    with subprocess.Popen(command) as process:
        try:
            server = Server(port)
            eventually(lambda: process.poll() is not None or server.ready())
            assert process.poll() is None
            yield server
        finally:
            process.kill()
