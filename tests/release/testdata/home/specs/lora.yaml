checkpoint:
  every_steps: 3
data:
  max_seq_len: 512
  train:
  - eval_fraction: 0.2
    path: ../data/chats.jsonl
model:
  from: ../outputs/full
  lora:
    dropout: 0.1
    r: 2
resources:
  device: cpu
  ranks: 1
trainer:
  batch_size: 2
  learning_rate: 0.01
  train_steps: 6
