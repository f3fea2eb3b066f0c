"""Writes the files of arrow_test.cc and of tests/prompts, with pyarrow."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent

pairs = pa.table({"prompt": ["a", "b", "c"], "id": [1, 2, 3], "response": ["x", "y", "z"]})
with pa.ipc.new_stream(HERE / "stream.arrow", pairs.schema) as writer:
    writer.write_table(pairs, max_chunksize=2)
options = pa.ipc.IpcWriteOptions(compression="lz4")
with pa.ipc.new_file(HERE / "file.arrow", pairs.schema, options=options) as writer:
    writer.write_table(pairs, max_chunksize=2)

json = pa.array(['{"a": [1]}', '"b"', "{broken"], pa.json_())
members = {
    "ids": pa.array([[1, -100]], pa.large_list(pa.int32())),
    "mask": pa.array([[1, 0]], pa.list_(pa.int8(), 2)),
    "flag": pa.array([False]),
    "small": pa.array([1], pa.int8()).cast(pa.bool8()),
    "coded": pa.array(["c"]).dictionary_encode(),
    "large": pa.array(["é"], pa.large_string()),
    "json": pa.ListArray.from_arrays([0, 3], json),
    "absent": pa.array([None], pa.string()),
}
types = pa.table({"text": pa.StructArray.from_arrays(list(members.values()), list(members))})
pq.write_table(types, HERE / "types.parquet")
with pa.ipc.new_stream(HERE / "types.arrow", types.schema) as writer:
    writer.write_table(types)

features = '{"info": {"features": {"answer": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}'
classes = pa.table({"question": ["a", "b"], "answer": [1, 0]}, metadata={"huggingface": features})
pq.write_table(classes, HERE / "classes.parquet")
with pa.ipc.new_stream(HERE / "classes.arrow", classes.schema) as writer:
    writer.write_table(classes)

tickets = pa.table(
    {
        "Subject": ["Lamp", "Café"],
        "Ticket Body": ["It flickers.", None],
        "meta": [{"lang": "en", "tags": ["a", "b"]}, {"lang": "fr", "tags": []}],
        "mood": ["calm", "calm"],
        "label": [{"team": "light", "area": "é"}, {"team": "food", "area": "z"}],
    }
)
pq.write_table(tickets, HERE / "tickets.parquet")
with pa.ipc.new_stream(HERE / "tickets.arrow", tickets.schema) as writer:
    writer.write_table(tickets)
