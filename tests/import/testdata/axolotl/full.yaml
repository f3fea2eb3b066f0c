base_model: model
sequence_len: 256
micro_batch_size: 2
gradient_accumulation_steps: 3
curriculum_sampling: true
bf16: false
dataset_num_proc: 1
logging_steps: 1
output_dir: out
save_strategy: "no"
datasets:
  - {path: chats/train.jsonl, type: chat_template}
chat_template: chatml
learning_rate: 1.0e-3
num_epochs: 3
warmup_ratio: 0.18
cosine_min_lr_ratio: 0.1
weight_decay: 0.05
