checkpoint:
  every_steps: 3
data:
  max_seq_len: 512
  train:
  - eval_fraction: 0.2
    path: ../data/ledger.txt
    sample: document
model:
  from: ../outputs/full
replay:
  fraction: 0.4
  from: ../outputs/full
  sources:
  - eval_fraction: 0.2
    path: ../data/prose.txt
    sample: document
resources:
  device: cpu
  ranks: 1
trainer:
  batch_size: 2
  learning_rate: 0.01
  optimizer:
    type: adamw
  train_steps: 6
