"""Checks the built-in chat templates against Transformers' apply_chat_template.

Run it with `make parity`. Each built-in name must give Transformers' ids for the published
templates that it stands for, and so must the template that an export carries. With --record
it rewrites the tests' expected texts. check_jinja.py checks the interpreter.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from check_tokens import DATA, ROOT, compare, conversations, traind_ids
from jinja2 import TemplateError
from transformers import GenerationConfig, PreTrainedTokenizerFast

TESTDATA = ROOT / "worker/data/templates/testdata"
SHIPPED = Path(find_spec("trl").origin).parent / "chat_templates"
# Those that a name stands for when the model has no template.
USUAL = {
    "qwen2.5": "qwen2_5",
    "qwen3": "qwen3",
    "llama3": "llama3",
    "llama3.1": "llama3_1",
    "mistral": "mistral",
}
VARIANTS = {
    "chatml": ["smollm2", "qwen2", "qwen2_base"],
    "qwen2.5": ["qwen2_5_base", "qwen2_5_v2"],
    "qwen3": ["qwen3_v2", "qwen3_instruct_2507"],
    "llama3.1": ["llama3_2"],
    "mistral": ["mistral_v2", "mistral_v3"],
}
ROLES = {"user": {"prefix": "#} Q: ", "suffix": "\n"}, "assistant": {"suffix": " <|im_end|>\n"}}


def make_tokenizer(name, jinja=None):
    """A small tokenizer with the structure and the special tokens of the template's family."""
    structure, start, end = "qwen", None, "<|endoftext|>"
    added = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "<think>", "</think>"]
    if name.startswith("llama3"):
        structure, start = "llama3", "<|begin_of_text|>"
        added = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    elif name.startswith(("llama2", "mistral", "plain")):
        structure, start, end = "llama2" if name == "llama2" else "mistral", "<s>", "</s>"
        added = ["[INST]", "[/INST]", "[TOOL_CALLS]"] * ("TOOL_CALLS" in (jinja or ""))
    file = ROOT / f"worker/tokenizer/testdata/{structure}.json"
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file), bos_token=start, eos_token=end)
    tokenizer.add_tokens(added, special_tokens=True)
    tokenizer.chat_template = jinja
    return tokenizer


def from_sharegpt(record):
    """As OpenAI's messages, with the ids that Mistral's templates ask for."""
    messages = []
    for turn in record["conversations"]:
        role = {"human": "user", "observation": "tool"}.get(turn["from"], "assistant")
        message = {"role": role, "content": turn["value"], "tool_call_id": "123456789"}
        if turn["from"] == "function_call":
            calls = [{"id": "123456789", "function": json.loads(turn["value"])}]
            message |= {"content": "", "tool_calls": calls}
        messages.append(message)
    tools = [{"type": "function", "function": tool} for tool in json.loads(record["tools"])]
    return {"messages": messages, "tools": tools or None}


def written_chats():
    return [json.loads(line) for line in (TESTDATA / "chats.jsonl").read_text().splitlines()]


def all_chats():
    chats = written_chats() + [{"messages": chat} for chat in conversations()]
    if (path := DATA / "sharegpt_toolcall_en.json").exists():
        chats += map(from_sharegpt, json.loads(path.read_text()))
    return chats


def render(tokenizer, chat):
    """None where the template refuses the chat, or docs/templates.md says that traind differs."""
    jinja, messages = tokenizer.chat_template, chat["messages"]
    if chat.get("tools") and "tools" not in jinja:
        return None
    if "TOOL_CALLS" in jinja and "traind" not in jinja:
        queries = [message for message in messages if message["role"] == "user"]
        if messages[0]["role"] == "system" or queries.count(queries[-1]) > 1:
            return None
    if "ipython" in jinja and any(len(m.get("tool_calls", [])) > 1 for m in messages):
        return None
    try:
        return tokenizer.apply_chat_template(
            messages, tools=chat.get("tools"), tokenize=False, date_string="26 Jul 2024"
        )
    except TemplateError:
        return None


def check(label, tokenizer, folder, source):
    pairs = [(chat, text) for chat in all_chats() if (text := render(tokenizer, chat))]
    chats, texts = zip(*pairs, strict=True)
    theirs = tokenizer(list(texts), add_special_tokens=False)["input_ids"]
    return compare(label, texts, traind_ids(folder, chats, source), theirs)


def check_published(name, stem):
    path = SHIPPED / f"{stem}.jinja"
    tokenizer = make_tokenizer(path.stem, path.read_text())
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return check(path.name, tokenizer, folder, {"template": name})


def check_export(name, source, jinja=None):
    with tempfile.TemporaryDirectory() as folder:
        before = make_tokenizer(name, jinja)
        before.chat_template = None
        before.save_pretrained(folder)
        Path(folder, "a.jsonl").write_text(json.dumps(written_chats()[0]))
        config = {"model_type": "gpt2", "n_embd": 8, "n_layer": 1, "n_head": 1}
        spec = {
            "model": {"config": config, "tokenizer": folder},
            "data": {"train": [{"path": "a.jsonl", **source}]},
        }
        Path(folder, "job.json").write_text(json.dumps(spec))
        subprocess.run(
            [ROOT / "bin/trainctl", "run", f"{folder}/job.json", "--output-dir", f"{folder}/out"],
            env=os.environ | {"XDG_CACHE_HOME": folder},
            check=True,
            capture_output=True,
        )
        model = Path(folder, "out/model")
        tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
        ends = GenerationConfig.from_pretrained(model, config_file_name="config.json").eos_token_id
        ids = traind_ids(model, written_chats()[:1], {})[0]
        assert set(ids[-2:]) & set(ends if isinstance(ends, list) else [ends])
        return all(
            [
                check(f"exported {name}", tokenizer, folder, source),
                check("  as the next job's", tokenizer, model, {}),
            ]
        )


def record():
    expected = {}
    for name, stem in USUAL.items():
        tokenizer = make_tokenizer(stem, (SHIPPED / f"{stem}.jinja").read_text())
        expected[name] = [render(tokenizer, chat) for chat in written_chats()]
    (TESTDATA / "expected.json").write_text(json.dumps(expected, indent=0) + "\n")


def main():
    if sys.argv[1:] == ["--record"]:
        return record()
    results = [check_published(name, stem) for name, stem in USUAL.items()]
    results += [check_published(name, stem) for name in VARIANTS for stem in VARIANTS[name]]
    for name in ["plain", "alpaca", "chatml", "llama2", *USUAL]:
        results.append(check_export(name, {"template": name}))
    results.append(check_export("mistral v0.3", {"template": "mistral"}, "TOOL_CALLS"))
    results.append(check_export("roles", {"roles": ROLES}))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
