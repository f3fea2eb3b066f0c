model_name_or_path: model
per_device_train_batch_size: 2
gradient_accumulation_steps: 3
train_sampling_strategy: sequential
bf16: false
use_cpu: true
logging_steps: 1
output_dir: out
save_strategy: "no"
dataset_name: texts
dataset_text_field: body
max_length: 48
learning_rate: 1.0e-3
max_steps: 20
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr_rate: 0.2}
warmup_steps: 2
label_smoothing_factor: 0.1
