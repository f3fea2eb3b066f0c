checkpoint:
  every_steps: 3
data:
  max_seq_len: 512
  train:
  - eval_fraction: 0.2
    path: ../data/chats.jsonl
model:
  from: ../outputs/replay
replay:
  fraction: 0.5
  from: ../outputs/replay
resources:
  device: cpu
  ranks: 1
trainer:
  batch_size: 2
  keep_optimizer_state: true
  learning_rate: 0.01
  optimizer:
    type: adamw
  train_steps: 6
