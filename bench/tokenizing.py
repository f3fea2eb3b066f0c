"""Times `trainctl validate` on large texts, beside tokenizers' batch encoding.

`make bench` runs it, with the path of trainctl; docs/benchmarks.md gives the method.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("TRAIND_TEST_DATA", ROOT / "../shared/data"))
TOKENIZER = "distilbert/distilgpt2"
MEGABYTES = (100, 1000)
PEER_COPIES = 10


def heap_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    _, found, rest = status.partition("RssAnon:")
    return int(rest.split()[0]) * 1024 if found else 0


def validate(trainctl: str, folder: Path) -> tuple[float, int]:
    """The seconds that it took, and its largest heap."""
    start, heap = time.perf_counter(), 0
    process = subprocess.Popen(
        [trainctl, "validate", folder / "job.json"],
        env=os.environ | {"XDG_CACHE_HOME": str(folder)},
        stdout=subprocess.DEVNULL,
    )
    while process.poll() is None:
        heap = max(heap, heap_bytes(process.pid))
        time.sleep(0.02)
    if process.returncode != 0:
        sys.exit(process.returncode)
    return time.perf_counter() - start, heap


def main() -> None:
    books = sorted(DATA.glob("*.txt")) or [ROOT / "examples/data/prose.txt"]
    text = "\n\n".join(book.read_text() for book in books)
    size = len(text.encode())
    peer = Tokenizer.from_pretrained(TOKENIZER)
    pieces = [text[at : at + 4096] for at in range(0, len(text), 4096)]
    start = time.perf_counter()
    for _ in range(PEER_COPIES):
        peer.encode_batch_fast(pieces)
    peer_rate = PEER_COPIES * size / 1e6 / (time.perf_counter() - start)
    print(f"Copies of {size} bytes of text; tokenizers takes {peer_rate:.1f} MB/s")

    for megabytes in MEGABYTES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            peer.save(str(folder / "tokenizer.json"))
            with open(folder / "text.txt", "w") as file:
                for _ in range(round(megabytes * 1e6 / size)):
                    file.write(text)
            model = {"config": {"model_type": "gpt2"}, "tokenizer": "./tokenizer.json"}
            spec = {"model": model, "data": {"train": [{"path": "text.txt"}]}}
            (folder / "job.json").write_text(json.dumps(spec))
            seconds, heap = validate(sys.argv[1], folder)
            again, _ = validate(sys.argv[1], folder)
            rate = (folder / "text.txt").stat().st_size / 1e6 / seconds
        print(
            f"{megabytes} MB: {seconds:.1f} s, {rate / peer_rate:.1f}x tokenizers, "
            f"heap {heap / 1e6:.0f} MB; from the cache {again:.1f} s"
        )


if __name__ == "__main__":
    main()
