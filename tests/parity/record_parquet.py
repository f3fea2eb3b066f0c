"""Writes the tests' Parquet files with PyArrow. Run it with `make record`."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parents[2] / "worker/data/formats/testdata"

exchanges = pa.table(
    {
        "image": [b"\xff\x00"] * 3,
        "Question": pa.array(["a", 'b"\n', "c"], pa.large_string()),
        "answer": [1.0, 2.5, None],
        "system": pa.array(["s", None, "s"]).dictionary_encode(),
    }
)
pq.write_table(exchanges, FOLDER / "exchanges.parquet", row_group_size=2, compression="zstd")

calls = [{"function": {"name": "f", "arguments": {"x": 1}}}, {"function": {"name": "g"}}]
messages = [
    {"role": "user", "content": "é"},
    {"role": "assistant", "tool_calls": calls},
    {"role": "assistant", "content": "no", "weight": 0},
]
pq.write_table(pa.table({"messages": [messages] * 70}), FOLDER / "chats.parquet")
