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
  - {path: tasks/train.jsonl, type: alpaca}
adapter: lora
lora_r: 2
lora_alpha: 8
lora_target_linear: true
learning_rate: 5.0e-3
max_steps: 20
warmup_steps: 1
# These kernels need a GPU.
lora_mlp_kernel: false
lora_qkv_kernel: false
lora_o_kernel: false
lora_embedding_kernel: false
