// Reads the keys of a recipe that say what a step holds and how it is computed.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/import/draft.h"
#include "common/spec/choices.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/urls.h"

namespace traind::recipes {
namespace {

int PositiveOr(const Key& key, int fallback) {
  const int value = key.Integer().value_or(fallback);
  if (value > 0) return value;
  key.Expected("a number above 0");
  return 1;
}

// Returns how many devices read different examples. Those that divide a
// sequence or a layer among them read the same.
int ReplicasOf(Draft& draft) {
  const Key& top = draft.top;
  double group = 1;
  for (const Key& key : {top["context_parallel_size sequence_parallel_degree"],
                         top["tensor_parallel_size"]}) {
    const int size = PositiveOr(key, 1);
    group *= size;
    if (size > 1) key.NoEffect("it only divides the size of a step");
  }
  const Key processes = top["num_processes ray_num_workers"];
  const Key shards = top["dp_shard_size"], copies = top["dp_replicate_size"];
  const double grid = 1.0 * PositiveOr(shards, 1) * PositiveOr(copies, 1);
  if (shards.Integer() > 1) draft.trainer().set_shard_weights(true);
  double ranks = group * grid;
  if (processes) ranks = PositiveOr(processes, 1);
  if (draft.arguments.ranks) ranks = *draft.arguments.ranks;
  if (processes && processes.Integer() != ranks)
    processes.Unsupported("--ranks replaces it");
  if (draft.arguments.ranks || processes || shards || copies) {
    draft.spec.mutable_resources()->set_ranks(
        std::min<double>(ranks, INT32_MAX));
  } else {
    draft.recipe.Note(
        "A step is as large as on one device. If the recipe ran on more, give "
        "--ranks.");
  }
  return std::clamp<double>(ranks / group, 1, INT32_MAX);
}

// Returns ZeRO's stage, from the settings or else from their file's name.
std::string ZeroStageOf(const Draft& draft, const Key& settings) {
  if (settings.IsMap())
    return settings["zero_optimization"]["stage"].Text().value_or("0");
  const std::string name = absl::AsciiStrToLower(settings.Peek());
  if (const auto file = FindLocal(settings.Peek(), draft.arguments.path))
    return JsonValueIn(*file, "/zero_optimization/stage");
  return absl::StrContains(name, "zero3") || absl::StrContains(name, "z3") ? "3"
                                                                           : "";
}

// A schedule in DeepSpeed's file replaces the trainer's.
bool HasOwnSchedule(const Draft& draft, const Key& settings) {
  const auto file = FindLocal(settings.Peek(), draft.arguments.path);
  return file && !JsonValueIn(*file, "/scheduler/type").empty();
}

void ReadSharding(Draft& draft) {
  if (const Key settings = draft.top["deepspeed"]) {
    if (ZeroStageOf(draft, settings) == "3")
      draft.trainer().set_shard_weights(true);
    if (!settings.IsMap() && HasOwnSchedule(draft, settings)) {
      settings.Unsupported("the spec lacks the scheduler that the file names");
    } else if (!settings.IsMap()) {
      settings.NoEffect(
          "only ZeRO's stage is read: 3 is trainer.shard_weights, and traind "
          "partitions the optimizer anyway");
    }
  }
  const Key fsdp = draft.top["fsdp"], settings = draft.top["fsdp_config"];
  const std::vector<std::string> modes = fsdp.Words();
  const auto shards = [](const std::string& mode) {
    return !IsAmong(absl::AsciiStrToLower(mode), "false no_shard auto_wrap");
  };
  if (fsdp ? std::ranges::any_of(modes, shards) : static_cast<bool>(settings))
    draft.trainer().set_shard_weights(true);
  settings.NoEffect("trainer.shard_weights needs no settings");
}

}  // namespace

void ReadBatch(Draft& draft, const Key& per_device, int fallback, bool packed) {
  const Key accumulation = draft.top["gradient_accumulation_steps"];
  const int micro_batch = PositiveOr(per_device, fallback);
  // Axolotl may give the product instead.
  const double on_a_rank =
      accumulation || per_device.Peek().empty() ||
              per_device.name() != "micro_batch_size"
          ? 1.0 * micro_batch * PositiveOr(accumulation, 1)
          : PositiveOr(draft.top["batch_size"], micro_batch);
  const int size = std::min<double>(on_a_rank * ReplicasOf(draft), INT32_MAX);
  if (packed) {
    draft.trainer().set_batch_size(size);
    // Each rank needs a row.
    if (draft.spec.resources().ranks() > size)
      draft.spec.mutable_resources()->set_ranks(size);
    draft.data().mutable_packing_ratio()->set_string_value("dense");
    draft.recipe.Note(
        "The recipe packs, so a step has as many rows, but not the same "
        "examples.");
  } else {
    draft.trainer().set_examples_per_step(size);
    draft.trainer().set_split_epochs(true);
  }
}

void ReadOptimizer(Draft& draft, const Key& type) {
  v1::OptimizerSpec& optimizer = *draft.trainer().mutable_optimizer();
  std::string name = type.Text().value_or("adamw");
  if (const auto own = OwnValueFor("optimizer.type", name); !own.empty())
    name = own;
  if (std::ranges::count(OptimizerTypes(), name) == 0) {
    // A recipe with a small state may not fit with a large one.
    const bool small = name.ends_with("4bit") || name.ends_with("8bit");
    name = small ? "adamw_8bit" : "adamw";
    type.Unsupported("traind lacks this optimizer, so the spec has " + name);
  }
  optimizer.set_type(name);
  optimizer.set_weight_decay(0);
  draft.Copy("weight_decay");
  const std::string family = OptimizerType::Of(name).family;
  const Key first = draft.top["adam_beta1"], second = draft.top["adam_beta2"];
  const Key eps = draft.top["adam_epsilon"];
  for (const Key& key : {first, second, eps})
    key.NoEffect("this optimizer does not take it");
  if ((first || second) && IsAmong(family, "adam adamw lion")) {
    optimizer.add_betas(first.Number().value_or(0.9));
    optimizer.add_betas(second.Number().value_or(0.999));
    first.Carried();
    second.Carried();
  }
  if (eps && IsAmong(family, "adam adamw")) {
    optimizer.set_eps(eps.Number().value_or(1e-8));
    eps.Carried();
  }
}

void ReadPrecision(Draft& draft, bool bf16_by_default) {
  const bool fp16 = draft.top["fp16 float16"].Flag().value_or(false);
  if (fp16) {
    draft.top["fp16 float16"].Unsupported(
        "traind does not train in fp16, so the spec has bf16_mixed");
  }
  const bool bf16 = draft.top["bf16 bfloat16"].Flag().value_or(bf16_by_default);
  draft.trainer().set_precision(bf16 || fp16 ? "bf16_mixed" : "fp32");
}

void ReadCommonKeys(Draft& draft) {
  const Key& top = draft.top;
  draft.trainer().set_seed(42);
  draft.trainer().set_max_grad_norm(1);
  draft.Copy("learning_rate seed max_grad_norm neftune_noise_alpha");
  if (ObjectiveOf(draft.spec) == ObjectiveType::kSft) {
    draft.Copy("label_smoothing_factor");
  } else {
    top["label_smoothing_factor"].NoEffect("only SFT uses it");
    if (!top["disable_dropout"].Flag().value_or(true)) {
      top["disable_dropout"].Unsupported(
          "this objective turns the model's dropout off, unless you set "
          "model.dropout");
    }
  }
  if (const Key seed = top["data_seed"];
      seed && seed.Integer() != draft.trainer().seed())
    seed.Unsupported("trainer.seed also decides the order of the data");
  if (const auto name = top["run_name wandb_name mlflow_run_name"].Text())
    draft.spec.set_name(*name);
  if (top["use_cpu no_cuda"].Flag().value_or(false))
    draft.spec.mutable_resources()->set_device("cpu");
  ReadSharding(draft);
}

void ReadUpload(Draft& draft, bool push) {
  const Key name = draft.top["hub_model_id"];
  const std::string url = "hf://" + name.Text().value_or("");
  if (!push) {
    name.NoEffect("the recipe does not push to the hub");
  } else if (ParseHubRepository(url).ok()) {
    draft.spec.mutable_output()->set_upload(url);
    draft.recipe.Note("The job will upload its result to " + url + ".");
  } else {
    for (const Key& key : {name, draft.top["push_to_hub"]})
      key.NoEffect("output.upload needs the whole name, as hf://USER/REPO");
  }
}

void ReadDpoLoss(Draft& draft, const Key& loss_type, const Key& smoothing) {
  v1::ObjectiveSpec& objective = draft.objective();
  const std::vector<std::string> losses = loss_type.Words();
  const std::string loss = losses.empty() ? "sigmoid" : losses[0];
  if (loss == "ipo") {
    objective.set_type("ipo");
  } else if (!IsAmong(loss, "sigmoid hinge robust")) {
    loss_type.Unsupported("traind lacks this loss, so the spec has sigmoid");
  } else if (objective.type() == "dpo") {
    objective.set_loss_type(loss);
  }
  if (losses.size() > 1) loss_type.Unsupported("the spec has only the first");
  const double share = smoothing.Number().value_or(0);
  if (objective.loss_type() == "robust") {
    objective.set_label_smoothing(share);
  } else if (share != 0) {
    smoothing.Unsupported("traind smooths DPO only with `loss_type: robust`");
  }
}

}  // namespace traind::recipes
