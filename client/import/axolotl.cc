// Imports a recipe of Axolotl, apart from its data sets.

#include <algorithm>
#include <cmath>

#include "client/import/draft.h"
#include "common/spec/choices.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/yaml_scalars.h"

namespace traind::recipes {
namespace {

void ReadObjective(Draft& draft) {
  const Key& top = draft.top;
  top["rl"].Carried();
  if (!top["rl"].IsOn()) return;
  const std::string type = top["rl"].Text().value_or("dpo");
  v1::ObjectiveSpec& objective = draft.objective();
  objective.set_type(type);
  Key beta = top["trl"]["beta"];
  if (!beta) beta = top["rl_beta dpo_beta orpo_alpha"];
  objective.set_beta(beta.Number().value_or(0.1));
  if (type == "dpo" || type == "ipo") {
    ReadDpoLoss(draft, top["dpo_loss_type"], top["dpo_label_smoothing"]);
  } else if (type == "simpo") {
    objective.set_simpo_gamma(top["simpo_gamma"].Number().value_or(0.5));
    objective.set_cpo_alpha(top["cpo_alpha"].Number().value_or(1));
  } else if (type == "kto") {
    objective.set_desirable_weight(
        top["kto_desirable_weight"].Number().value_or(1));
    objective.set_undesirable_weight(
        top["kto_undesirable_weight"].Number().value_or(1));
  }
}

void ReadAdapter(Draft& draft) {
  const Key& top = draft.top;
  const std::string adapter = top["adapter"].Text().value_or("");
  if (!IsAmong(adapter, "lora qlora"))
    top["adapter"].Unsupported("traind lacks it, so the spec has LoRA");
  const bool linear = top["lora_target_linear"].Flag().value_or(false);
  const Key targets = top["lora_target_modules"];
  // Axolotl adds the named layers to all linear ones.
  if (linear && std::ranges::none_of(targets.Words(), [](const auto& name) {
        return IsAmong(name, "lm_head embed_*");
      })) {
    targets.Carried();
  } else if (linear) {
    targets.Unsupported("the embeddings and the head take no adapter");
  }
  ReadLora(draft, {.enabled = !adapter.empty(),
                   .r = 8,
                   .alpha = 8,
                   .dropout = 0,
                   .targets = linear ? Key(draft.recipe, nullptr) : targets,
                   .all_linear = linear,
                   .continues = static_cast<bool>(top["lora_model_dir"]),
                   .only_linear_modules = linear});
  const bool four_bits = top["load_in_4bit"].Flag().value_or(false);
  if (four_bits || adapter == "qlora")
    Quantize(draft, top["load_in_4bit"], Key(draft.recipe, nullptr));
}

void ReadTokens(Draft& draft) {
  for (const std::string& token : draft.top["tokens"].Words())
    draft.model().add_add_tokens(token);
  const Key special = draft.top["special_tokens"];
  for (const std::string& token : special["additional_special_tokens"].Words())
    draft.model().add_add_tokens(token);
  // Axolotl adds an end token that the tokenizer lacks, and ChatML needs it.
  const std::string end = special["eos_token"].Peek();
  if (end == "<|im_end|>" && !draft.model().add_tokens().empty() &&
      std::ranges::count(draft.model().add_tokens(), end) == 0)
    draft.model().add_add_tokens(end);
  special["unk_token"].NoEffect("the tokenizer's file names its unknown token");
  draft.top["eot_tokens"].NoEffect(
      "traind finds the token that ends a turn in the template, and trains it");
}

void ReadAxolotlPrecision(Draft& draft) {
  const Key bf16 = draft.top["bf16"], fp16 = draft.top["fp16 float16"];
  // traind's own default follows the device, as `auto` does.
  const bool automatic = !draft.top["bf16 bfloat16"] || bf16.Peek() == "auto";
  if (!automatic && bf16.Peek() != "full") {
    ReadPrecision(draft, /*bf16_by_default=*/false);
    return;
  }
  bf16.Carried();
  if (fp16.Flag().value_or(false)) fp16.Unsupported("traind has bf16 instead");
  if (!automatic) draft.trainer().set_precision("bf16");
}

void ReadPlugins(const Key& plugins) {
  for (const std::string& name : plugins.Words()) {
    if (IsAmong(name,
                "axolotl.integrations.liger.* axolotl.integrations.kernels.* "
                "axolotl.integrations.cut_cross_entropy.*")) {
      plugins.NoEffect("traind has its own kernels");
    } else {
      plugins.Unsupported("traind runs no plug-ins");
    }
  }
}

// Axolotl divides the examples of all epochs by the size of a step, although
// each epoch ends with a step of its own. The job may thus end early. Returns
// those steps, if the examples can be counted.
std::optional<int64_t> AdjustLength(Draft& draft) {
  const Key& top = draft.top;
  v1::TrainerSpec& trainer = draft.trainer();
  const double size = trainer.examples_per_step();
  const double epochs =
      top["num_epochs"] ? AsNumber(top["num_epochs"].node()).value_or(1) : 1;
  if (size == 0 || IsStreamed(draft) || epochs <= 0 || epochs > 1e6)
    return std::nullopt;
  const double records = CountTrainingRecords(draft).value_or(0);
  const double examples =
      records - std::round(records * draft.data().train(0).eval_fraction());
  if (examples <= 0) return std::nullopt;
  const double steps = std::ceil(examples * epochs / size);
  const double in_an_epoch = std::ceil(examples / size);
  if (trainer.has_epochs() && steps < std::ceil(epochs * in_an_epoch)) {
    trainer.set_epochs(std::floor(steps / in_an_epoch * 1e4) / 1e4);
    draft.recipe.Note(absl::StrCat(
        "Axolotl ends after ", steps,
        " steps, before the last epoch is whole, and so does trainer.epochs."));
  }
  return static_cast<int64_t>(steps);
}

// Axolotl warms up by default, and never for a single step. A share counts the
// steps of `num_epochs`, which `max_steps` can only lower.
void AdjustWarmup(Draft& draft, std::optional<int64_t> total) {
  const Key& top = draft.top;
  v1::ScheduleSpec& schedule = *draft.trainer().mutable_schedule();
  if (top["lr_scheduler"].Peek() == "constant") return;
  const bool given = static_cast<bool>(top["warmup_steps warmup_ratio"]);
  if (!given) {
    schedule.clear_warmup_steps();
    schedule.set_warmup_fraction(0.03);
  } else if (top["warmup_steps"].Number() == 0) {
    top["warmup_ratio"].NoEffect("warmup_steps wins over it");
    schedule.clear_warmup_fraction();
    schedule.set_warmup_steps(0);
  }
  const int64_t most = draft.trainer().train_steps();
  const bool lowers = ObjectiveOf(draft.spec) == ObjectiveType::kSft;
  if (most > 0 && (!total || (lowers && most < *total))) total = most;
  if (schedule.has_warmup_fraction() && total) {
    int64_t steps = std::clamp(schedule.warmup_fraction(), -1.0, 2.0) * *total;
    if (!given) steps = std::min<int64_t>(steps, 100);
    schedule.clear_warmup_fraction();
    schedule.set_warmup_steps(steps);
  }
  if (schedule.warmup_steps() == 1) schedule.set_warmup_steps(2);
}

}  // namespace

void ImportAxolotl(Draft& draft) {
  const Key& top = draft.top;
  ReadObjective(draft);
  ReadModel(draft, top["base_model"], top["lora_model_dir"]);
  ReadBalancing(draft, Key(draft.recipe, nullptr), /*by_default=*/false);
  ReadAdapter(draft);
  ReadTokens(draft);

  const bool packed =
      top["sample_packing"].Flag().value_or(false) ||
      (top["pretraining_dataset"] &&
       top["pretraining_sample_concatenation"].Flag().value_or(false));
  ReadLength(draft, "sequence_len", 512);
  ReadAxolotlData(draft, packed);

  if (!top["learning_rate"])
    draft.recipe.Note("The recipe has no learning_rate, so traind chooses it.");
  ReadCommonKeys(draft);
  ReadBatch(draft, top["micro_batch_size"], 1, packed);
  ReadOptimizer(draft, top["optimizer"]);
  ReadAxolotlPrecision(draft);
  const Key recompute = top["gradient_checkpointing activation_checkpointing"];
  recompute.Carried();
  draft.trainer().set_recompute(IsAmong(recompute.Peek(), "offload* unsloth") ||
                                recompute.Flag().value_or(false));
  ReadDuration(draft, top["num_epochs"], 1);
  ReadSchedule(draft, top["lr_scheduler"], "cosine");
  AdjustWarmup(draft, AdjustLength(draft));
  ReadIntervals(draft, {top["eval_steps"] ? "steps" : "no",
                        top["save_steps"] ? "steps" : "epoch", 500, 4});
  ReadUpload(draft, /*push=*/true);
  ReadPlugins(top["plugins"]);
  draft.MarkIdle(
      "use_scattermoe use_sonicmoe experts_implementation fused_attn_kernel "
      "lora_embedding_kernel flex_attn_compile_kwargs tiled_mlp* "
      "batch_flattening layer_offloading experimental_skip_move_to_device",
      "traind chooses its own kernels and plans its own memory");
  if (const auto experiment = top["mlflow_experiment_name"].Text())
    draft.spec.mutable_report()->mutable_mlflow()->set_experiment(*experiment);
}

}  // namespace traind::recipes
