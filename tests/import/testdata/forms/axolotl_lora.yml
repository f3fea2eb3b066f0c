base_model: example/base-8b
model_type: LlamaForCausalLM
load_in_8bit: false
load_in_4bit: true
adapter: qlora
lora_model_dir:
lora_r: 32
lora_alpha: 16
lora_dropout: 0.05
lora_target_linear: true
lora_modules_to_save: [embed_tokens, lm_head]
peft_use_dora: true

chat_template: chatml
datasets:
  - path: example/instructions
    type: alpaca
    shards: 10
  - path: data/chats.jsonl
    ds_type: json
    type: chat_template
    field_messages: dialogue
    message_property_mappings: {role: from, content: value}
    roles_to_train: [assistant]
    train_on_eos: last
dataset_prepared_path: prepared
val_set_size: 0.05
output_dir: ./outputs/lora

sequence_len: 4096
sample_packing: true
pad_to_sequence_len: true
gradient_accumulation_steps: 4
micro_batch_size: 2
num_epochs: 3
optimizer: paged_adamw_32bit
lr_scheduler: cosine
learning_rate: 2e-4
bf16: auto
gradient_checkpointing: true
flash_attention: true
wandb_project:
warmup_steps: 10
evals_per_epoch: 4
saves_per_epoch: 1
special_tokens:
  pad_token: <|end_of_text|>
