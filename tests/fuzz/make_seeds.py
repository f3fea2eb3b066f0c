"""Writes small valid inputs for each fuzzer, into a folder each under the given one."""

import json
import struct
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def tokenizer():
    text = "It's 12 cafe\u0301s,  \U0001f642\r\n<s> the<|endoftext|>"
    for path in sorted(ROOT.glob("worker/tokenizer/testdata/*.json")):
        file = json.loads(path.read_text())
        if "model" not in file:
            continue
        # Most of a large vocabulary would only soak up the mutations.
        letters = ["<unk>", "<0x0A>", "\u0120", "\u2581", "t", "h", "e", "th", "the"]
        file["model"]["vocab"] = {token: number for number, token in enumerate(letters, 4)}
        file["model"]["merges"] = [["t", "h"], "th e"]
        yield json.dumps(file, separators=(",", ":")).encode() + b"\0" + text.encode()
    yield (ROOT / "worker/tokenizer/testdata/llama3.json").read_bytes() + b"\0" + text.encode()


def indexed_tokens():
    for code, width in ((8, 2), (4, 4)):
        header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 2, 3)
        yield bytes([5 * width]) + header + struct.pack("<2i5q", 2, 3, 0, 2 * width, 0, 1, 2)


def safetensors():
    entry = {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]}
    header = json.dumps({"__metadata__": {}, "a": entry, "b": entry | {"dtype": "I64"}})
    yield struct.pack("<Q", len(header)) + header.encode() + bytes(8)


def records():
    yield from (ROOT / "worker/data/templates/testdata/chats.jsonl").read_bytes().splitlines()
    yield b'Title\r\nprompt; response\r\n"a ""b""\r\nc"; d\r\n'
    yield b"\xef\xbb\xbfinstruction\tinput\toutput\na\t\tb\n"
    yield b'messages,id\n"[{""role"": ""user"", ""content"": ""a""}]",1\n'
    yield b'[\n {"instruction": "a", "output": 1, "history": [["b", "c"]]},\n {"text": "d"}\n]'


def jinja():
    recorded = json.loads((ROOT / "worker/jinja/testdata/expected.json").read_text())
    yield from (source.encode() for source in recorded["outputs"])


for seeds in (tokenizer, indexed_tokens, safetensors, records, jinja):
    folder = Path(sys.argv[1], seeds.__name__)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed-{number}").write_bytes(seed)
