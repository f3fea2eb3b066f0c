# Teaches distilgpt2 to turn shop orders into JSON, and replays prose meanwhile.
name: demo
model:
  from: distilbert/distilgpt2
data:
  max_seq_len: 256
  packing_ratio: auto
  train:
    - {path: data/orders.jsonl, eval_fraction: 0.1}
replay:
  fraction: 0.1
  sources:
    - {path: data/prose.txt, sample: document, eval_fraction: 0.25}
trainer:
  optimizer: {type: paged_adamw_8bit}
  learning_rate: 5e-5
  batch_size: 4
resources: {ranks: 2}
