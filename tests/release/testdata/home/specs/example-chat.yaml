# Fine-tunes all of a chat model on conversations, in its own chat template.
# Only the assistant's turns are trained. Try the result:
#   trainctl generate OUT "Send 12 red mugs to Oslo."
name: chat
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  max_seq_len: 512
  train:
    - {path: data/chats.jsonl, eval_fraction: 0.1}
trainer:
  learning_rate: 5e-5
  batch_size: 2
  epochs: 1
