"""Times `trainctl validate` on chats beside apply_chat_template, and on hostile templates.

`make bench` runs it, with the path of trainctl; docs/benchmarks.md gives the method.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("TRAIND_TEST_DATA", ROOT / "../shared/data"))
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = ("smollm2", "qwen3", "gemma4")
COPIES = 20
PEER_COPIES = 2
PEER_BATCH = 1000
HOSTILE = {
    "an endless loop": "{% set r = range(100000) %}{% for a in r %}{% for b in r %}"
    "{% endfor %}{% endfor %}",
    "a huge string": "{% set n = namespace(v='x') %}{% for i in range(99) %}"
    "{% set n.v = n.v ~ n.v %}{% endfor %}",
    "endless recursion": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "deep nesting": "{{" + "(" * 100_000 + "}}",
}

Chat = list[dict[str, str]]


def validate(folder: Path, jinja: str, tokenizer: str) -> tuple[int, float, int]:
    """The exit status, the seconds, and the largest resident size of a process in bytes."""
    (folder / "template.jinja").write_text(jinja)
    spec = {
        "model": {"config": {"model_type": "gpt2"}, "tokenizer": tokenizer},
        "data": {"train": [{"path": "chats.jsonl", "template": "template.jinja"}]},
    }
    (folder / "job.json").write_text(json.dumps(spec))
    # A child of this large process would inherit its peak, so a small one measures.
    script = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "status = subprocess.run(sys.argv[1:], capture_output=True).returncode;"
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
        "print(status, time.perf_counter() - start, peak)"
    )
    status, seconds, kilobytes = subprocess.check_output(
        [sys.executable, "-c", script, sys.argv[1], "validate", folder / "job.json"],
        env=os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)},
    ).split()
    return int(status), float(seconds), 1024 * int(kilobytes)


def peer_seconds(peer: PreTrainedTokenizerFast, jinja: str, chats: list[Chat]) -> float:
    """The faster of apply_chat_template in batches, and its texts given to encode_batch_fast."""
    times = []
    for tokenize in (True, False):
        start = time.perf_counter()
        for at in range(0, len(chats), PEER_BATCH):
            batch = peer.apply_chat_template(
                chats[at : at + PEER_BATCH], chat_template=jinja, tokenize=tokenize
            )
            if not tokenize:
                peer.backend_tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        times.append(time.perf_counter() - start)
    return min(times)


def compare(folder: Path, chats: list[Chat]) -> None:
    peer = PreTrainedTokenizerFast.from_pretrained(TOKENIZER)
    peer.save_pretrained(folder / "tokenizer")
    lines = "".join(json.dumps({"messages": chat}) + "\n" for chat in chats)
    (folder / "chats.jsonl").write_text(lines * COPIES)
    trl = find_spec("trl")
    assert trl is not None and trl.origin is not None
    for name in TEMPLATES:
        jinja = (Path(trl.origin).parent / f"chat_templates/{name}.jinja").read_text()
        theirs = len(chats) * PEER_COPIES / peer_seconds(peer, jinja, chats * PEER_COPIES)
        status, seconds, _ = validate(folder, jinja, "./tokenizer")
        if status != 0:
            sys.exit(f"trainctl refused {name}")
        ours = len(chats) * COPIES / seconds
        print(f"{name}: {ours:.0f} chats/s, {ours / theirs:.1f}x the peer's {theirs:.0f}")


def refuse(folder: Path, chat: Chat) -> None:
    (folder / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    harmless = "{% for m in messages %}{{ m.content }}{% endfor %}"
    _, usual_seconds, usual_bytes = validate(folder, harmless, "bytes")
    print(f"A harmless template: {usual_seconds:.2f} s, {usual_bytes / 1e6:.0f} MB")
    for name, jinja in HOSTILE.items():
        status, seconds, peak = validate(folder, jinja, "bytes")
        if status == 0:
            sys.exit(f"trainctl accepted {name}")
        print(f"  {name}: refused in {seconds:.2f} s, {(peak - usual_bytes) / 1e6:+.0f} MB")


def main() -> None:
    rows = map(json.loads, (DATA / "gsm8k_train.jsonl").read_text().splitlines())
    chats = [
        [{"role": "user", "content": r["question"]}, {"role": "assistant", "content": r["answer"]}]
        for r in rows
    ]
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), chats)
        refuse(Path(folder), chats[0])


if __name__ == "__main__":
    main()
