# Goes on pre-training on a new kind of text. A fifth of the stream replays older text,
# and the summary shows the held-out loss of both.
name: continued-pretraining
model:
  from: distilbert/distilgpt2
data:
  max_seq_len: 256
  train:
    - {path: data/ledger.txt, eval_fraction: 0.1}
replay:
  fraction: 0.2
  sources:
    - {path: data/prose.txt, sample: document, eval_fraction: 0.25}
trainer:
  learning_rate: 1e-4
  schedule: {type: wsd, warmup_fraction: 0.05}
  batch_size: 4
  epochs: 2
