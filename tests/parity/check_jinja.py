"""Checks the ids and the trained tokens of Jinja templates against apply_chat_template.

Run it with `make parity`. It takes every template that TRL ships, or else the .jinja files
that are given as arguments. Each is tried on plain, system, multi-turn, tool and reasoning
chats, with a tokenizer that has the template's markers as tokens and with one that has not.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

from tokenizers import decoders
from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[2]
SHIPPED = Path(find_spec("trl").origin).parent / "chat_templates"
MARKER = re.compile(r"<[^<>\s'\"{}~+]{2,40}>|\[/?[A-Z_]{3,30}\]")
ID = "a1b2c3d4e"
TOOL = {
    "type": "function",
    "function": {
        "name": "depth",
        "description": 'The river\'s "depth" <in m> at a café',
        "parameters": {
            "type": "object",
            "properties": {
                "place": {"type": "string", "description": "Where", "enum": ["a, b", "c"]},
                "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
            },
            "required": ["place"],
        },
    },
}


def user(text):
    return {"role": "user", "content": f"ASKED {text}"}


def answer(text, **more):
    return {"role": "assistant", "content": f"ANSWERED {text}", **more}


def calling(*arguments, ids=True, **more):
    calls = [
        {"type": "function", "function": {"name": "depth", "arguments": each}}
        | ({"id": f"{ID[:-1]}{i}"} if ids else {})
        for i, each in enumerate(arguments)
    ]
    return {"role": "assistant", "tool_calls": calls, **more}


def result(i=0, ids=True):
    named = {"tool_call_id": f"{ID[:-1]}{i}", "name": "depth"} if ids else {}
    return {"role": "tool", "content": '{"RETURNED": 2}', **named}


SYSTEM = {"role": "system", "content": "ASKED Be brief.\n"}
ARGUMENTS = {"place": "naïve\n\\", "hours": [1, 2.5, 1e-7, None, True]}
CHATS = [
    {"messages": [user("How high?"), answer("Two metres.")]},
    {"messages": [SYSTEM, user("Is it up? {{ 1 }} "), answer("Ja, größer 🙂\u3000")]},
    {"messages": [user("A"), answer("B\n"), user("C"), answer("D"), user("E"), answer("F")]},
    {"messages": [SYSTEM, user("A"), answer("B"), user("C"), answer("D")]},
    {"messages": [user("2+2?"), answer("4", reasoning_content="\nEasy.\n")]},
    {"messages": [user("A"), answer("B", thinking="Hm."), user("C"), answer("D", reasoning="So.")]},
    {
        "messages": [
            user("A"),
            {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nANSWERED"},
        ]
    },
    *(
        {"tools": [TOOL], "messages": messages}
        for messages in [
            [user("How deep?"), answer("Unknown.")],
            [user("How deep?"), calling(ARGUMENTS, content="")],
            [user("How deep?"), calling(ARGUMENTS, content=""), result(), answer("Two.")],
            [user("A"), calling({}, ids=False), result(ids=False), answer("B")],
            [SYSTEM, user("A"), calling({"hours": [1]}, thinking="Look."), result(), answer("B")],
            [
                *(SYSTEM, user("A"), calling({}, ARGUMENTS, content="I will look.")),
                *(result(0), result(1), answer("B"), user("C"), answer("D")),
            ],
        ]
    ),
]


def with_parts(chat):
    def convert(message):
        parts = [{"type": "text", "text": message.get("content", "")}]
        return message | {"content": parts}

    return chat | {"messages": list(map(convert, chat["messages"]))}


def apply(tokenizer, jinja, chat):
    """Transformers' ids and mask, or None if the template refuses the chat."""
    try:
        encoded = tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            chat_template=jinja,
            return_assistant_tokens_mask=True,
        )
    except Exception:
        return None
    return encoded["input_ids"], encoded["assistant_masks"]


def accepted_chats(tokenizer, jinja):
    from_text = filter(None, (apply(tokenizer, jinja, chat) for chat in CHATS))
    takes_text = "ANSWERED" in tokenizer.decode(next(from_text, [[]])[0])
    chats = CHATS if takes_text else map(with_parts, CHATS)
    return [(chat, *theirs) for chat in chats if (theirs := apply(tokenizer, jinja, chat))]


def show(tokenizer, cases):
    """Maps each template's name, and then each chat's number, to what traind trains on."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        sources = []
        for path, chats in cases.items():
            data = Path(folder, f"{path.stem}.jsonl")
            data.write_text("".join(json.dumps(chat) + "\n" for chat, _, _ in chats))
            sources.append({"path": str(data), "template": str(path), "name": path.stem})
        config = {"model_type": "llama", "max_position_embeddings": 1 << 16}
        spec = {
            "model": {"config": config, "tokenizer": folder},
            "data": {"max_seq_len": 1 << 16, "shuffle": False, "train": sources},
            "trainer": {"epochs": 1},
        }
        Path(folder, "job.json").write_text(json.dumps(spec))
        shown = subprocess.run(
            [ROOT / "bin/trainctl", "data", "show", f"{folder}/job.json", "-o", "json"],
            env=os.environ | {"XDG_CACHE_HOME": folder},
            capture_output=True,
            text=True,
            check=False,
        )
    if shown.returncode != 0:
        sys.exit(shown.stderr[-2000:])
    examples = defaultdict(dict)
    for example in map(json.loads, shown.stdout.splitlines()):
        examples[example["source"]][example["index"]] = example
    return examples


def fault_of(tokenizer, example, ids, mask):
    if example is None:
        # traind skips a chat in which the template leaves nothing to train.
        return "is skipped" if "ANSWERED" in tokenizer.decode(ids) else None
    if example["input_ids"] != ids:
        return "has other ids"
    trained = [label != -100 for label in example["labels"]]
    if any(mask):
        return None if trained[1:] == list(map(bool, mask[1:])) else "has other trained tokens"
    text = tokenizer.decode([token for token, on in zip(ids, trained, strict=True) if on])
    if "ASKED" in text or "RETURNED" in text:
        return "trains on another's turn"
    if text.count("ANSWERED") != tokenizer.decode(ids).count("ANSWERED"):
        return "leaves an answer untrained"
    return None


def check(paths, with_markers):
    file = ROOT / "worker/tokenizer/testdata/llama3.json"
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file), bos_token="<s>", eos_token="</s>")
    tokenizer.backend_tokenizer.decoder = decoders.ByteLevel()
    if with_markers:
        markers = {marker for path in paths for marker in MARKER.findall(path.read_text())}
        tokenizer.add_tokens(sorted(markers), special_tokens=True)
    cases = {path: accepted_chats(tokenizer, path.read_text()) for path in paths}
    examples = show(tokenizer, cases)
    wrong = set()
    for path, chats in cases.items():
        for number, (chat, ids, mask) in enumerate(chats):
            if fault := fault_of(tokenizer, examples[path.stem].get(number), ids, mask):
                wrong.add(path)
                print(f"  {path.name}: {fault}: {json.dumps(chat['messages'])[:200]}")
    marked = sum(any(any(mask) for _, _, mask in chats) for chats in cases.values())
    print(
        f"Markers {'are' if with_markers else 'are not'} tokens: {len(paths) - len(wrong)} of "
        f"{len(paths)} templates agree on {sum(map(len, cases.values()))} chats; "
        f"{marked} mark their generation"
    )
    return not wrong


def main():
    paths = [Path(name).resolve() for name in sys.argv[1:]] or sorted(SHIPPED.glob("*.jinja"))
    results = [check(paths, with_markers) for with_markers in (True, False)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
