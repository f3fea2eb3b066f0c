"""Checks the ids of `trainctl data show` against tokenizers and apply_chat_template.

Run it with `make parity`. It reads the data sets in TRAIND_TEST_DATA if they are
there, and generated text in any case.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("TRAIND_TEST_DATA", ROOT / "../shared/data"))
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEOX_MODEL = "EleutherAI/pythia-70m"
LONGEST = 1 << 24
# Latin, combining marks, Greek to Thai, Hangul's parts, spaces, East Asian, emoji.
SCRIPTS = [
    (0x09, 0x7E),
    (0x20, 0x7E),
    (0x80, 0x24F),
    (0x300, 0x34E),
    (0x391, 0x3C9),
    (0x410, 0x44F),
    (0x621, 0x669),
    (0x905, 0x96F),
    (0xE01, 0xE39),
    (0x1100, 0x11F9),
    (0x2000, 0x206F),
    (0x3000, 0x30FF),
    (0x4E00, 0x9FA5),
    (0x1F600, 0x1F64F),
]
PIECES = [" ", "  ", "\n", "\r\n", "the", "'s", "'LL", "123", "\u2581", "<s>", "<|endoftext|>"]


def generated_texts():
    rng = random.Random(1)

    def piece():
        if rng.random() < 0.5:
            return rng.choice(PIECES)
        low, high = rng.choice(SCRIPTS)
        return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 4)))

    return ["".join(piece() for _ in range(rng.randint(1, 30))) for _ in range(3000)]


def traind_ids(tokenizer, records, source, **data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
        config = {"model_type": "llama", "max_position_embeddings": LONGEST}
        spec = {
            "model": {"config": config, "tokenizer": str(tokenizer)},
            "data": {
                "max_seq_len": LONGEST,
                "shuffle": False,
                "train": [{"path": "data.jsonl", **source}],
                **data,
            },
        }
        Path(folder, "job.json").write_text(json.dumps(spec))
        shown = subprocess.run(
            [ROOT / "bin/trainctl", "data", "show", f"{folder}/job.json", "-o", "json"],
            env=os.environ | {"XDG_CACHE_HOME": folder, "HF_HOME": hub_home()},
            check=True,
            stdout=subprocess.PIPE,
        )
    return [json.loads(line)["input_ids"] for line in shown.stdout.splitlines()]


def hub_home():
    cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    return os.environ.get("HF_HOME", f"{cache}/huggingface")


def compare(name, inputs, ours, theirs):
    wrong = [each for each, a, b in zip(inputs, ours, theirs, strict=True) if a != b]
    tokens = sum(map(len, theirs))
    print(f"{name}: {len(wrong)} of {len(inputs)} differ; {tokens} tokens", flush=True)
    for each in wrong[:2]:
        print(f"  {each!a}"[:400])
    return not wrong


def conversations():
    chats = [
        [{"role": "user", "content": a}, {"role": "assistant", "content": b}] * 2
        for a, b in zip(*[iter(generated_texts()[:600])] * 2, strict=True)
        # traind writes a doubled start or end token once, with a warning.
        if not a.strip().startswith("<") and not b.strip().endswith(">")
    ]
    if (path := DATA / "openai_messages.jsonl").exists():
        chats += [json.loads(line)["messages"] for line in path.read_text().splitlines()]
    return chats


def main():
    files = [*DATA.glob("*.txt"), *DATA.glob("*.json*")]
    texts = generated_texts() + [path.read_text() for path in files]
    records = [{"text": text} for text in texts]
    # The class that takes tokenizer.json as it is; docs/models.md says why.
    chat_tokenizer = PreTrainedTokenizerFast.from_pretrained(CHAT_MODEL)
    paths = [*sorted(ROOT.glob("worker/tokenizer/testdata/*")), *DATA.glob("*/tokenizer.json")]
    oracles = {p.resolve(): Tokenizer.from_file(str(p)) for p in paths if p.stem != "expected"}
    oracles |= {name: Tokenizer.from_pretrained(name) for name in (CHAT_MODEL, NEOX_MODEL)}
    results = []
    for reference, oracle in oracles.items():
        # The first reader skips no blank text and removes no doubled token. It adds an end token.
        shown = traind_ids(reference, records, {"sample": "document"}, reader_version=1)
        ours = [ids[:-1] for ids in shown]
        theirs = [encoding.ids for encoding in oracle.encode_batch_fast(texts)]
        results.append(compare("/".join(Path(reference).parts[-2:]), texts, ours, theirs))

    chats = conversations()
    ours = traind_ids(CHAT_MODEL, [{"messages": chat} for chat in chats], {})
    theirs = chat_tokenizer.apply_chat_template(chats, return_dict=False)
    results.append(compare("its chat template", chats, ours, theirs))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
