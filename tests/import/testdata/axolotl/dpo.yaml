base_model: model
sequence_len: 256
micro_batch_size: 8
gradient_accumulation_steps: 5
bf16: false
dataset_num_proc: 1
logging_steps: 1
output_dir: out
save_strategy: "no"
# Axolotl always shuffles pairs, so each step has all of them.
rl: dpo
rl_beta: 0.2
datasets:
  - path: text_pairs/train.jsonl
    split: train
    type: {field_prompt: question, prompt_format: "Q: {prompt}\nA:\n"}
learning_rate: 1.0e-4
num_epochs: 20
