name: lora
model:
  from: /tmp/traind-75bd84b/outputs/full
  lora:
    r: 2
    alpha: 4
    dropout: 0.1
    target_modules:
      - all-linear
    merge: false
data:
  max_seq_len: 512
  packing_ratio: auto
  shuffle: true
  overlong: truncate
  on_bad_record: fail
  attention: document
  train:
    - path: /tmp/traind-75bd84b/data/chats.jsonl
      name: chats
      columns:
        messages: messages
      template: plain
      train_on: response
      eval_fraction: 0.2
  weight_by: samples
trainer:
  optimizer:
    type: adamw_8bit
    betas:
      - 0.9
      - 0.999
    eps: 1e-08
    weight_decay: 0
    decay_norms_and_biases: false
    percentile_clipping: 100
    amsgrad: false
  learning_rate: 0.01
  schedule:
    type: cosine
    warmup_fraction: 0.01
    min_learning_rate: 0.001
  max_grad_norm: 1
  batch_size: 2
  micro_batch_size: 2
  train_steps: 6
  seed: 42
  precision: fp32
  shard_optimizer: false
resources:
  ranks: 1
  device: cpu
eval:
  max_tokens: 10000000
priority: 0
max_restarts: 3
checkpoint:
  every_steps: 3
  keep: 3
timeouts:
  heartbeat: 20s
  progress: 30m
  stop: 10m
  orphan: 30m
output:
  max_shard_size: 5GB
