// Imports a recipe of Axolotl, apart from its data sets.

#include <algorithm>

#include "client/import/draft.h"
#include "common/spec/foreign_keys.h"

namespace traind::recipes {
namespace {

void ReadObjective(Draft& draft) {
  const Key& top = draft.top;
  const std::string type = top["rl"].Text().value_or("");
  if (!IsAmong(type, "dpo ipo orpo simpo kto")) {
    top["rl"].Unsupported("traind lacks this method, so the spec has sft");
    return;
  }
  v1::ObjectiveSpec& objective = draft.objective();
  objective.set_type(type);
  objective.set_beta(
      top[type == "orpo" ? "orpo_alpha rl_beta" : "rl_beta dpo_beta"]
          .Number()
          .value_or(0.1));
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
                   .continues = static_cast<bool>(top["lora_model_dir"])});
  const bool four_bits = top["load_in_4bit"].Flag().value_or(false);
  if (four_bits || adapter == "qlora")
    Quantize(draft, top["load_in_4bit"], Key(draft.recipe, nullptr));
}

void ReadTokens(Draft& draft) {
  for (const std::string& token : draft.top["tokens"].Words())
    draft.model().add_add_tokens(token);
  const Key special = draft.top["special_tokens"];
  if (special.IsMap() && special.node().size() == 1 &&
      special.node()["pad_token"].IsDefined())
    special.NoEffect("traind pads nothing");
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
                "axolotl.integrations.liger.* "
                "axolotl.integrations.cut_cross_entropy.*")) {
      plugins.NoEffect("traind has its own kernels");
    } else {
      plugins.Unsupported("traind runs no plug-ins");
    }
  }
}

// Axolotl warms up by default, and never for a single step.
void AdjustWarmup(Draft& draft) {
  v1::ScheduleSpec& schedule = *draft.trainer().mutable_schedule();
  if (schedule.warmup_steps() == 1) schedule.set_warmup_steps(2);
  if (draft.top["lr_scheduler"].Peek() == "constant") return;
  const bool given = static_cast<bool>(draft.top["warmup_steps warmup_ratio"]);
  if (!given) {
    schedule.clear_warmup_steps();
    schedule.set_warmup_fraction(0.03);
  }
  if (!schedule.has_warmup_fraction() || !draft.trainer().has_train_steps())
    return;
  int64_t steps = std::clamp(schedule.warmup_fraction(), -1.0, 2.0) *
                  draft.trainer().train_steps();
  if (!given) steps = std::min<int64_t>(steps, 100);
  schedule.clear_warmup_fraction();
  schedule.set_warmup_steps(steps == 1 ? 2 : steps);
}

}  // namespace

void ImportAxolotl(Draft& draft) {
  const Key& top = draft.top;
  ReadObjective(draft);
  ReadModel(draft, top["base_model"], top["lora_model_dir"]);
  ReadAdapter(draft);
  ReadTokens(draft);

  const bool packed = top["sample_packing"].Flag().value_or(
      static_cast<bool>(top["pretraining_dataset"]));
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
  AdjustWarmup(draft);
  ReadIntervals(draft, {top["eval_steps"] ? "steps" : "no",
                        top["save_steps"] ? "steps" : "epoch", 500, 4});
  ReadUpload(draft, /*push=*/true);
  ReadPlugins(top["plugins"]);
  if (const auto experiment = top["mlflow_experiment_name"].Text())
    draft.spec.mutable_report()->mutable_mlflow()->set_experiment(*experiment);
}

}  // namespace traind::recipes
