# Trains a LoRA adapter to turn shop orders into JSON, and replays older conversations
# so that the model can still hold a conversation. docs/lora.md explains each part.
#   trainctl run examples/lora_replay.yaml --output-dir runs/lora-replay
name: lora-replay
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {r: 16, alpha: 32}
data:
  max_seq_len: 512
  train:
    - {path: data/orders.jsonl, eval_fraction: 0.1}
replay:
  fraction: 0.2
  sources:
    - {path: data/chats.jsonl, eval_fraction: 0.1}
trainer:
  learning_rate: 5e-4
  batch_size: 2
  epochs: 1
