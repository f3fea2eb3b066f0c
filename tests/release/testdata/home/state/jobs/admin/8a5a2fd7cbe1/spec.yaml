name: interrupted
model:
  config:
    intermediate_size: 32
    num_hidden_layers: 1
    tie_word_embeddings: true
    vocab_size: 257
    num_attention_heads: 2
    model_type: llama
    hidden_size: 16
  tokenizer: bytes
  dropout: 0.1
data:
  max_seq_len: 512
  packing_ratio: auto
  shuffle: true
  overlong: truncate
  on_bad_record: fail
  attention: document
  train:
    - path: /tmp/traind-75bd84b/data/orders.jsonl
      name: orders
      columns:
        prompt: prompt
        response: response
        input: input
      template: plain
      train_on: response
      eval_fraction: 0.1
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
  batch_size: 128
  micro_batch_size: 2
  train_steps: 12
  seed: 7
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
  every: 30m
  keep: 1
timeouts:
  heartbeat: 20s
  progress: 30m
  stop: 10m
  orphan: 30m
output:
  dtype: fp32
  max_shard_size: 5GB
