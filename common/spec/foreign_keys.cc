#include "common/spec/foreign_keys.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace traind {
namespace {

using enum ForeignKey::Kind;

// The first row with a name counts.
constexpr ForeignKey kKeys[] = {
    // The model
    {"model_name_or_path base_model", kSame, "model.from"},
    {"model_name model_id pretrained_model_name_or_path "
     "base_model_name_or_path model.name model.path adapter_name_or_path "
     "lora_model_dir",
     kRenamed, "model.from"},
    {"model_revision revision_of_model", kSame, "model.revision"},
    {"tokenizer_name_or_path tokenizer_name tokenizer_config", kSame,
     "model.tokenizer"},
    {"router_aux_loss_coef moe_aux_loss_coef", kSame,
     "model.router_aux_loss_coef"},
    {"tokens add_special_tokens new_special_tokens", kRenamed,
     "model.add_tokens"},
    {"disable_dropout", kRenamed, "model.dropout: 0"},
    {"load_in_4bit quantization_bit quantization_config bnb_4bit_quant_type "
     "quantization_type quantization_method",
     kRenamed, "model.quantize: nf4"},
    {"use_peft adapter finetuning_type peft_config peft_type", kRenamed,
     "model.lora, which `lora: {}` turns on"},
    {"lora_r lora_rank", kSame, "model.lora.r"},
    {"lora_alpha", kSame, "model.lora.alpha"},
    {"lora_dropout", kSame, "model.lora.dropout"},
    {"use_rslora peft_use_rslora", kSame, "model.lora.use_rslora"},
    {"lora_target_modules lora_target lora_target_linear", kRenamed,
     "model.lora.target_modules"},
    {"lora_modules_to_save additional_target", kRenamed,
     "model.lora.modules_to_save"},
    {"peft_trainable_token_indices", kSame,
     "model.lora.trainable_token_indices"},
    {"merge_lora", kSame, "model.lora.merge"},

    // The data
    {"datasets dataset dataset_name dataset_mixer dataset_mixture "
     "train_dataset train_file pretraining_dataset",
     kRenamed, "data.train, a list of sources with a `path` each"},
    {"test_datasets eval_dataset validation_file dataset_test_split", kRenamed,
     "data.eval, a list of sources with a `path` each"},
    {"data_files data_dir dataset_dir file_name hf_hub_url", kRenamed,
     "data.train[0].path"},
    {"dataset_config", kRenamed, "data.train[0].subset"},
    {"dataset_train_split train_on_split", kRenamed, "data.train[0].split"},
    {"type formatting ranking", kRenamed,
     "data.train[0].columns, without which the shape is detected"},
    {"dataset_text_field text_column field", kRenamed,
     "data.train[0].columns.text"},
    {"field_messages", kRenamed, "data.train[0].columns.messages"},
    {"field_instruction field_prompt", kRenamed,
     "data.train[0].columns.prompt"},
    {"field_input query", kRenamed, "data.train[0].columns.input"},
    {"field_output field_completion completion", kRenamed,
     "data.train[0].columns.response"},
    {"field_system", kRenamed, "data.train[0].columns.system"},
    {"field_chosen", kRenamed, "data.train[0].columns.chosen"},
    {"field_rejected", kRenamed, "data.train[0].columns.rejected"},
    {"field_label kto_tag", kRenamed, "data.train[0].columns.label"},
    {"chat_template chat_template_path chat_template_jinja", kRenamed,
     "data.train[0].template"},
    {"enable_thinking", kRenamed, "data.train[0].chat_template_kwargs"},
    {"default_system default_system_message system_prompt", kRenamed,
     "data.train[0].system"},
    {"train_on_inputs train_on_prompt mask_history completion_only_loss "
     "assistant_only_loss roles_to_train",
     kRenamed, "data.train[0].train_on"},
    {"val_set_size val_size test_split_size", kRenamed,
     "data.train[0].eval_fraction"},
    {"interleave_probs mix_strategy", kRenamed, "data.train[0].weight"},
    {"max_length max_seq_length cutoff_len sequence_len block_size", kSame,
     "data.max_seq_len"},
    {"packing sample_packing packing_strategy", kRenamed, "data.packing_ratio"},
    {"neat_packing pretrain_multipack_attn", kRenamed, "data.attention"},
    {"excess_length_strategy", kRenamed, "data.overlong"},
    {"disable_shuffling shuffle_dataset shuffle_merged_datasets "
     "train_sampling_strategy curriculum_sampling",
     kRenamed, "data.shuffle"},

    // The trainer
    {"learning_rate lr", kSame, "trainer.learning_rate"},
    {"num_train_epochs num_epochs", kRenamed, "trainer.epochs"},
    {"max_steps", kRenamed, "trainer.train_steps"},
    {"per_device_train_batch_size gradient_accumulation_steps", kRenamed,
     "trainer.examples_per_step, which is the batch of a device times the "
     "accumulation steps times the ranks"},
    {"optim", kRenamed, "trainer.optimizer.type"},
    {"weight_decay", kSame, "trainer.optimizer.weight_decay"},
    {"adam_beta1 adam_beta2", kRenamed, "trainer.optimizer.betas"},
    {"adam_epsilon", kRenamed, "trainer.optimizer.eps"},
    {"max_grad_norm", kSame, "trainer.max_grad_norm"},
    {"lr_scheduler_type lr_scheduler scheduler", kRenamed,
     "trainer.schedule.type"},
    {"lr_scheduler_kwargs", kRenamed, "trainer.schedule"},
    {"min_lr min_lr_rate min_lr_ratio cosine_min_lr_ratio", kRenamed,
     "trainer.schedule.min_learning_rate"},
    {"warmup_ratio", kRenamed, "trainer.schedule.warmup_fraction"},
    {"warmup_steps", kRenamed, "trainer.schedule.warmup_steps"},
    {"seed", kSame, "trainer.seed"},
    {"data_seed", kRenamed, "trainer.seed"},
    {"bf16 bfloat16 pure_bf16 torch_dtype mixed_precision", kRenamed,
     "trainer.precision"},
    {"gradient_checkpointing activation_checkpointing "
     "disable_gradient_checkpointing",
     kRenamed, "trainer.recompute"},
    {"neftune_noise_alpha", kSame, "trainer.neftune_noise_alpha"},
    {"label_smoothing_factor", kSame, "trainer.label_smoothing"},
    {"deepspeed fsdp fsdp_config", kRenamed, "trainer.shard_weights"},
    {"stage rl pref_loss", kRenamed, "trainer.objective.type"},
    {"pref_beta rl_beta dpo_beta orpo_alpha", kRenamed,
     "trainer.objective.beta"},
    {"dpo_loss_type", kRenamed, "trainer.objective.loss_type"},
    {"dpo_label_smoothing", kRenamed, "trainer.objective.label_smoothing"},
    {"kto_chosen_weight kto_desirable_weight", kRenamed,
     "trainer.objective.desirable_weight"},
    {"kto_rejected_weight kto_undesirable_weight", kRenamed,
     "trainer.objective.undesirable_weight"},
    {"teacher_model_name_or_path", kRenamed, "trainer.objective.teacher"},
    {"num_processes nproc_per_node world_size", kSame, "resources.ranks"},
    {"use_cpu no_cuda", kRenamed, "resources.device"},

    // Evaluation and output
    {"eval_steps", kRenamed, "eval.every_steps"},
    {"eval_strategy evaluation_strategy evals_per_epoch", kRenamed,
     "eval.every_epochs or eval.every_steps"},
    {"load_best_model_at_end", kRenamed, "eval.keep_best"},
    {"metric_for_best_model greater_is_better", kRenamed, "eval.monitor"},
    {"early_stopping_patience early_stopping_steps", kRenamed,
     "eval.early_stopping.patience"},
    {"save_steps", kRenamed, "checkpoint.every_steps"},
    {"save_strategy saves_per_epoch", kRenamed,
     "checkpoint.every_epochs or checkpoint.every_steps"},
    {"save_total_limit", kRenamed, "checkpoint.keep"},
    {"hub_model_id push_to_hub", kRenamed, "output.upload"},
    {"run_name wandb_name mlflow_run_name", kSame, "name"},
    {"use_mlflow mlflow_experiment_name", kRenamed, "report.mlflow"},

    {"output_dir overwrite_output_dir", kNoEffect,
     "give the folder to `run` or `submit` as --output-dir"},
    {"logging_* log_level* log_on_each_node disable_tqdm plot_loss debug "
     "include_num_input_tokens_seen include_tokens_per_second include_tkps "
     "include_effective_tokens_per_second skip_memory_metrics profiler_* "
     "use_tensorboard compute_accuracy",
     kNoEffect, "every step is logged, in metrics.jsonl and for TensorBoard"},
    {"report_to wandb_* use_wandb swanlab_* use_swanlab comet_* use_comet "
     "trackio_* project mlflow_* hf_mlflow_log_artifacts",
     kNoEffect,
     "traind reports to TensorBoard, and with report.mlflow to MLflow"},
    {"attn_implementation flash_attn* flash_attention sdp_attention "
     "xformers_attention eager_attention flex_attention use_flash_attention_2 "
     "use_liger* enable_liger_kernel liger_* use_unsloth* unsloth_* "
     "lora_mlp_kernel lora_qkv_kernel lora_o_kernel cut_cross_entropy "
     "chunked_cross_entropy* torch_compile* tf32 use_cache use_kernels "
     "gradient_checkpointing_kwargs activation_checkpointing_kwargs "
     "use_reentrant_gc activation_offloading torch_empty_cache_steps gc_steps "
     "auto_find_batch_size low_cpu_mem_usage device_map gpu_memory_limit "
     "lora_on_cpu bnb_4bit_quant_storage bnb_4bit_compute_dtype "
     "upcast_layernorm upcast_lmhead_output precompute_ref_* "
     "full_determinism",
     kNoEffect, "traind chooses its own kernels and plans its own memory"},
    {"pad_to_sequence_len pad_to_multiple_of padding_free padding_side "
     "pad_token padding_value eval_sample_packing eval_packing "
     "sample_packing_* multipack_real_batches",
     kNoEffect, "traind packs all rows, and computes no padding"},
    {"dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor "
     "dataloader_persistent_workers dataloader_in_order dataset_num_proc "
     "dataset_processes preprocessing_* overwrite_cache cache_dir "
     "dataset_prepared_path dataset_keep_in_memory remove_unused_columns "
     "label_names streaming dataset_streaming buffer_size ds_type "
     "pretrain_multipack_buffer_size streaming_multipack_buffer_size",
     kNoEffect, "traind tokenises each source once, and caches it"},
    {"ddp ddp_* local_rank fsdp_version ray_* use_ray resources_per_worker "
     "placement_strategy",
     kNoEffect, "traind starts and joins the ranks itself"},
    {"per_device_eval_batch_size eval_batch_size eval_accumulation_steps "
     "eval_on_start eval_delay prediction_loss_only bf16_full_eval "
     "fp16_full_eval eval_table_size eval_max_new_tokens "
     "eval_table_max_new_tokens eval_on_each_dataset do_eval",
     kNoEffect,
     "traind evaluates each held-out set before and after training, and at "
     "the interval"},
    {"save_only_model save_safetensors save_on_each_node save_first_step",
     kNoEffect, "a checkpoint is always whole, and in safetensors"},
    {"hub_token hf_hub_token hf_use_auth_token hub_strategy hub_private_repo "
     "hub_always_push",
     kNoEffect, "output.upload sends the result privately, with HF_TOKEN"},
    {"trust_remote_code model_type tokenizer_type type_of_model "
     "tokenizer_use_fast use_fast_tokenizer tokenizer_legacy "
     "is_llama_derived_model is_mistral_derived_model is_qwen_derived_model "
     "lora_fan_in_fan_out fan_in_fan_out inference_mode",
     kNoEffect, "traind goes by the model's files, and runs no code of theirs"},
    {"do_train strict", kNoEffect, "a job always checks its spec and trains"},

    {"fp16 float16", kUnsupported, "use `trainer.precision: bf16_mixed`"},
    {"load_in_8bit gptq fp8", kUnsupported,
     "`model.quantize: nf4` keeps a frozen base in 4 bits"},
    {"use_bnb_nested_quant bnb_4bit_use_double_quant double_quantization",
     kUnsupported, "the scales of 4-bit weights stay in fp32"},
    {"use_dora peft_use_dora loraplus_* pissa_* peft_layers_to_transform "
     "layers_to_transform layers_pattern peft_layer_replication rank_pattern "
     "alpha_pattern loftq_config relora* jagged_restart_* exclude_modules "
     "lora_target_parameters target_parameters lora_bias create_new_adapter",
     kUnsupported, "an adapter is plain LoRA or rsLoRA"},
    {"init_lora_weights peft_init_lora_weights", kUnsupported,
     "an adapter starts as PEFT's does by default", "true"},
    {"bias", kUnsupported, "an adapter trains no biases", "none"},
    {"task_type lora_task_type", kUnsupported,
     "traind trains causal language models", "CAUSAL_LM"},
    {"unfrozen_parameters freeze_* use_llama_pro lisa_*", kUnsupported,
     "a job trains all weights, or with model.lora an adapter"},
    {"use_galore galore_* use_apollo apollo_* use_badam badam_* use_adam_mini "
     "use_muon optim_args optim_target_modules embedding_lr* lr_groups",
     kUnsupported, "see trainer.optimizer.type for the optimizers"},
    {"lr_quadratic_warmup cosine_constant_lr_ratio lr_div_factor", kUnsupported,
     "see trainer.schedule.type for the schedules"},
    {"max_samples num_samples shards shards_idx max_train_samples",
     kUnsupported,
     "a job reads all of a source; trainer.train_steps ends it early"},
    {"group_by_length dataloader_drop_last", kUnsupported,
     "the order of the examples follows from the seed alone, and none is left "
     "out"},
    {"max_prompt_length max_prompt_len max_completion_length "
     "max_target_length min_sample_len eval_sequence_len",
     kUnsupported, "data.max_seq_len is the only limit on an example"},
    {"truncation_mode", kUnsupported, "an example is cut at its end",
     "keep_start"},
    {"train_on_eos train_on_eot", kUnsupported,
     "the stop token of each trained turn is trained", "turn"},
    {"special_tokens eos_token bos_token unk_token eot_tokens "
     "added_tokens_overrides",
     kUnsupported,
     "the tokenizer and the chat template give the special tokens"},
    {"average_tokens_across_devices ignore_pad_token_for_loss", kUnsupported,
     "the loss is the mean over all trained tokens of a step", "true"},
    {"resume_from_checkpoint auto_resume_from_checkpoints ignore_data_skip",
     kUnsupported, "a job resumes from the checkpoints in its output folder"},
    {"ref_model* sync_ref_model reference_free rl_adapter_ref_model",
     kUnsupported, "the reference is the model that the job starts from"},
    {"pref_ftx pref_bco_weight rpo_alpha ld_alpha use_weighting loss_weights "
     "dpo_use_weighting dpo_norm_loss use_dft_loss reward_model* ppo_* "
     "num_generations use_vllm vllm* reward_funcs",
     kUnsupported, "see trainer.objective.type for the objectives"},
    {"f_divergence_type", kUnsupported, "", "reverse_kl"},
    {"predict_with_generate do_predict do_causal_lm_eval do_bench_eval",
     kUnsupported, "eval.tasks scores generated answers"},
    {"sequence_parallel_degree context_parallel_size tensor_parallel_size",
     kUnsupported, "trainer.shard_weights divides the weights among ranks",
     "1"},
    {"rope_scaling overrides_of_model_config model_init_kwargs "
     "base_model_config resize_vocab resize_token_embeddings_to_32x shift_attn "
     "s2_attention",
     kUnsupported, "the model's config.json is used as it is"},
    {"plugins loss_watchdog_* dataset_kwargs tokenized_path tool_format "
     "accelerator_config parallelism_config dataset_exact_deduplication "
     "drop_system_message message_property_mappings message_field_* "
     "image_* video_* processor_type",
     kUnsupported, ""},
};

struct ForeignValue {
  // Is the end of our key.
  std::string_view key;
  std::string_view names;
  // Is empty if traind has nothing like it.
  std::string_view own;
};

constexpr ForeignValue kValues[] = {
    {"optimizer.type",
     "adamw_torch adamw_torch_fused adamw_hf adamw_apex_fused adamw_torch_xla "
     "adamw_torch_npu_fused",
     "adamw"},
    {"optimizer.type", "adamw_bnb_8bit adamw_torch_8bit ao_adamw_8bit",
     "adamw_8bit"},
    {"optimizer.type", "paged_adamw_32bit", "paged_adamw"},
    {"optimizer.type", "lion_32bit lion_pytorch", "lion"},
    {"optimizer.type", "paged_lion_32bit", "paged_lion"},
    {"optimizer.type", "rmsprop_bnb rmsprop_bnb_32bit", "rmsprop"},
    {"optimizer.type", "rmsprop_bnb_8bit", "rmsprop_8bit"},
    {"optimizer.type",
     "adafactor adamax adadelta nadam radam muon dion lomo adalomo galore_* "
     "apollo_* ademamix* paged_ademamix* schedule_free_* adamw_torch_4bit "
     "adopt_adamw came_pytorch",
     ""},
    {"schedule.type", "constant_with_warmup", "constant"},
    {"schedule.type", "cosine_with_min_lr", "cosine"},
    {"schedule.type", "warmup_stable_decay", "wsd"},
    {"schedule.type",
     "cosine_with_restarts polynomial inverse_sqrt reduce_lr_on_plateau "
     "one_cycle rex",
     ""},
    {"objective.type", "pt", "sft"},
    {"objective.type", "gkd", "distill"},
    {"objective.type", "ppo grpo gdpo rloo rm cpo bco xpo", ""},
    {"precision", "bfloat16 bf16-mixed", "bf16_mixed"},
    {"precision", "float32", "fp32"},
    {"precision", "fp16 float16 fp16_mixed fp8 tf32", ""},
    {"dtype", "bfloat16", "bf16"},
    {"dtype", "float16", "fp16"},
    {"dtype", "float32", "fp32"},
    {"quantize", "4bit 4 bnb bitsandbytes", "nf4"},
    {"quantize", "fp4 int4 int8 8bit 8 fp8 gptq awq", ""},
    {"device", "gpu", "cuda"},
    {"overlong", "raise", "fail"},
    {"train_on", "assistant", "response"},
    {"template", "qwen qwen_25", "qwen2.5"},
    {"template", "empty", "plain"},
};

const ForeignValue* FindValue(std::string_view key, std::string_view value) {
  const auto* found = std::ranges::find_if(kValues, [&](const auto& row) {
    return key.ends_with(row.key) && IsAmong(value, row.names);
  });
  return found == std::end(kValues) ? nullptr : found;
}

}  // namespace

std::span<const ForeignKey> ForeignKeys() { return kKeys; }

const ForeignKey* FindForeignKey(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kKeys, [&](const ForeignKey& row) { return IsAmong(name, row.names); });
  return found == std::end(kKeys) ? nullptr : found;
}

std::string_view OwnValueFor(std::string_view key, std::string_view value) {
  const ForeignValue* row = FindValue(key, value);
  return row == nullptr ? "" : row->own;
}

bool IsUnsupportedValue(std::string_view key, std::string_view value) {
  const ForeignValue* row = FindValue(key, value);
  return row != nullptr && row->own.empty();
}

bool IsAmong(std::string_view word, std::string_view words) {
  const auto names = absl::StrSplit(words, ' ');
  return std::any_of(names.begin(), names.end(), [&](std::string_view name) {
    return absl::ConsumeSuffix(&name, "*") ? word.starts_with(name)
                                           : word == name;
  });
}

}  // namespace traind
