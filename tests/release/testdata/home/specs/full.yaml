checkpoint:
  every_steps: 3
data:
  max_seq_len: 512
  train:
  - eval_fraction: 0.1
    path: ../data/orders.jsonl
model:
  config:
    hidden_size: 16
    intermediate_size: 32
    model_type: llama
    num_attention_heads: 2
    num_hidden_layers: 1
    tie_word_embeddings: true
  dropout: 0.1
resources:
  device: cpu
  ranks: 2
trainer:
  batch_size: 2
  learning_rate: 0.01
  train_steps: 6
