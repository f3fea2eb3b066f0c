// Refuses the recipes that ask for a method that traind lacks, or for no
// training. A spec for one would run, and would train something else.

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/import/draft.h"
#include "common/spec/foreign_keys.h"

namespace traind::recipes {
namespace {

constexpr char kOnline[] = "online reinforcement learning";
constexpr char kScoring[] = "reward models and classifiers";

std::string Lacks(std::string_view method) {
  return absl::StrCat("traind lacks ", method,
                      "; it has sft, dpo, ipo, orpo, simpo, kto and distill");
}

void RefuseKeys(const Draft& draft, std::string_view names,
                std::string_view why) {
  for (const Key& key : draft.top.Children()) {
    if (IsAmong(key.name(), names) && key.IsOn()) key.Refuse(why);
  }
}

void RequireAmong(const Key& key, std::string_view values) {
  if (!key.Peek().empty() && !IsAmong(key.Peek(), values))
    key.Refuse(Lacks(key.Peek()));
}

}  // namespace

std::string MethodInName(const Draft& draft, std::string_view methods) {
  const Path path = draft.arguments.path;
  for (const Path& part : {path.stem(), path.parent_path().filename()}) {
    const std::string name = absl::AsciiStrToLower(part.string());
    for (const auto word : absl::StrSplit(name, absl::ByAnyChar("_-. "))) {
      if (IsAmong(word, methods)) return std::string(word);
    }
  }
  return "";
}

void RefuseForAxolotl(Draft& draft) {
  const Key& top = draft.top;
  if (top["rl"].IsOn()) RequireAmong(top["rl"], "dpo ipo orpo simpo kto");
  RefuseKeys(draft, "reward_model process_reward_model", Lacks(kScoring));
  const Key type = top["model_type type_of_model"];
  if (type.Peek().ends_with("Classification")) type.Refuse(Lacks(kScoring));
  RefuseKeys(draft, "diffusion diffusion_lm diffusion_decision",
             Lacks("diffusion"));
  RefuseKeys(draft, "kd_trainer",
             "traind distils from a model, and not from stored logits; see "
             "trainer.objective.teacher");
}

void RefuseForLlamaFactory(Draft& draft) {
  const Key& top = draft.top;
  RequireAmong(top["stage"], "sft pt dpo kto");
  top["train_dataset"].Refuse(
      "this is the form of LLaMA-Factory's v1, which `import` does not read");
  if (top["do_train"].IsOn()) return;
  constexpr char kWhy[] =
      "the file asks for no training, as it lacks `do_train: true`";
  top["do_train export_dir infer_backend"].Refuse(kWhy);
  if (!top["do_train"]) RefuseKeys(draft, "do_predict do_eval", kWhy);
}

void RefuseForTrl(Draft& draft) {
  // The file does not name its script, so the user's word counts for more.
  if (!draft.arguments.objective.empty()) return;
  const Key& top = draft.top;
  RefuseKeys(draft,
             "num_generations reward_funcs reward_model* reward_weights "
             "scale_rewards use_vllm num_iterations epsilon epsilon_high "
             "generation_batch_size steps_per_generation num_ppo_epochs "
             "total_episodes kl_coef rloo_k missing_eos_penalty judge",
             Lacks(kOnline));
  RefuseKeys(draft, "center_rewards_coefficient step_separator",
             Lacks(kScoring));
  const Key task = top["lora_task_type"], loss = top["loss_type"];
  if (task.Peek().ends_with("_CLS")) task.Refuse(Lacks(kScoring));
  if (IsAmong(loss.Peek(), "grpo dr_grpo dapo bnpo cispo sapo luspo vespo"))
    loss.Refuse(Lacks(kOnline));
  if (loss.Peek() != "simpo")
    top["cpo_alpha"].Refuse(Lacks("CPO's losses other than simpo"));
  const Key of_sft = top
      ["packing dataset_text_field assistant_only_loss completion_only_loss"];
  if (!draft.recipe.status().ok() || loss.Peek() == "simpo" || of_sft) return;
  // With its defaults, such a trainer needs no key of its own.
  constexpr std::string_view kLacking = "grpo rloo ppo xpo cpo bco prm reward";
  const std::string method =
      MethodInName(draft, absl::StrCat(kLacking, " sft dpo orpo kto simpo"));
  if (!IsAmong(method, kLacking)) return;
  draft.recipe.Fail(absl::StrCat(
      draft.arguments.path, ": its path has the word '", method,
      "', and traind lacks that trainer of TRL; if the recipe is for another, "
      "give --objective"));
}

}  // namespace traind::recipes
