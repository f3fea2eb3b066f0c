model_name_or_path: model
per_device_train_batch_size: 2
gradient_accumulation_steps: 3
train_sampling_strategy: sequential
bf16: false
use_cpu: true
logging_steps: 1
output_dir: out
save_strategy: "no"
datasets:
  - path: json
    data_files: completions/train.jsonl
use_peft: true
lora_r: 4
lora_dropout: 0.0
max_length: 96
learning_rate: 5.0e-3
max_steps: 20
lr_scheduler_type: cosine
warmup_steps: 0.12
weight_decay: 0.05
adam_beta2: 0.95
max_grad_norm: 0.5
