# Trains an adapter on all linear layers, and writes the merged model too.
name: lora
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {r: 16, alpha: 32, dropout: 0.05, merge: true}
data:
  max_seq_len: 512
  train:
    - {path: data/orders.jsonl, eval_fraction: 0.1}
trainer:
  learning_rate: 5e-4
  batch_size: 2
  epochs: 1
