model_name_or_path: example/base-8b
datasets:
  - path: example/chats
    split: train_sft
    columns: [messages]
  - path: json
    data_files: [data/chats.jsonl]
    keep_in_memory: true
test_split_size: 0.1
packing: true
max_length: 4096
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs:
  min_lr_rate: 0.1
  num_cycles: 3
warmup_steps: 0.03
optim: adafactor
num_processes: 8
per_device_train_batch_size: 1
gradient_checkpointing_kwargs: {use_reentrant: false}
