# Trains a small Llama from fresh weights, on the demo's data. It needs no network.
name: from-scratch
model:
  config:
    model_type: llama
    hidden_size: 128
    intermediate_size: 384
    num_hidden_layers: 2
    num_attention_heads: 4
    num_key_value_heads: 2
    tie_word_embeddings: true
  tokenizer: bytes
data:
  max_seq_len: 512
  packing_ratio: auto
  train:
    - {path: data/orders.jsonl, eval_fraction: 0.1}
replay:
  fraction: 0.06
  sources:
    - {path: data/prose.txt, sample: document, eval_fraction: 0.25}
trainer:
  optimizer: {type: paged_adamw_8bit}
  learning_rate: 3e-3
  batch_size: 4
  epochs: 4
resources: {ranks: 2}
