base_model: example/base-8b
datasets:
  - path: data/tasks.json
    type:
      system_prompt: Be brief.
      field_instruction: task
      field_input: details
      field_output: result
      format: "[INST] {instruction}\n{input} [/INST]\n"
      no_input_format: "[INST] {instruction} [/INST]\n"
test_datasets:
  - path: example/chats
    name: short
    revision: v2
    split: test[:5%]
    type: chat_template
sequence_len: 2048
train_on_inputs: true
micro_batch_size: 4
gradient_accumulation_steps: 2
max_steps: 1000
learning_rate: 0.00002
cosine_min_lr_ratio: 0.1
weight_decay: 0.01
neftune_noise_alpha: 5
bf16: true
eval_steps: 0.05
save_steps: 200
early_stopping_patience: 3
fsdp: [full_shard, auto_wrap]
fsdp_config:
  fsdp_offload_params: true
unfrozen_parameters: [lm_head]
