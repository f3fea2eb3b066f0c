// Reads the keys of a recipe that describe the model and its adapter.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/import/draft.h"
#include "common/spec/choices.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"

namespace traind::recipes {
namespace {

// Gives nothing for a model that is not on this machine.
std::string ConfigValue(Draft& draft, const std::string& name) {
  const std::string& model = draft.model().from();
  if (!model.starts_with('/')) return "";
  return JsonValueIn(Path(model) / "config.json", "/" + name);
}

// Returns the model's type, or for one on the hub its name in lower case.
std::string FamilyOf(Draft& draft) {
  std::string type = ConfigValue(draft, "model_type");
  if (!type.empty()) return type;
  return absl::AsciiStrToLower(Path(draft.model().from()).filename().string());
}

bool HasExperts(Draft& draft) {
  const std::string family = FamilyOf(draft);
  if (family.starts_with("mixtral")) return true;
  if (!family.starts_with("qwen3")) return false;
  // A name gives the active weights, as in Qwen3-30B-A3B.
  for (const std::string_view word : absl::StrSplit(family, '-')) {
    if (word.size() > 2 && word[0] == 'a' && absl::ascii_isdigit(word[1]))
      return true;
  }
  return absl::StrContains(family, "_moe");
}

// Qwen3.5 has a shared expert, which the usual names of an MLP's layers mean.
bool HasOnlyRoutedExperts(Draft& draft) {
  return HasExperts(draft) && !IsAmong(FamilyOf(draft), "qwen3.* qwen3_5*");
}

// Returns the layers that PEFT adapts if it is given none.
std::vector<std::string> DefaultTargets(Draft& draft) {
  const std::string family = FamilyOf(draft);
  const auto is = [&](std::string_view name) {
    return absl::StrContains(family, name);
  };
  if (is("gpt2")) return {"c_attn"};
  if (is("neox") || is("pythia")) return {"query_key_value"};
  if (is("phi3") || is("phi-3") || is("phi-4")) return {"qkv_proj"};
  return {"q_proj", "v_proj"};
}

std::vector<std::string> TargetsOf(Draft& draft, const LoraKeys& keys) {
  std::vector<std::string> all = {std::string(kAllLinear)};
  if (keys.only_linear_modules && HasOnlyRoutedExperts(draft))
    all = {"q_proj", "k_proj", "v_proj", "o_proj"};
  std::vector<std::string> targets;
  for (const std::string& name : keys.targets.Words()) {
    if (IsAmong(name, "all all-linear all_linear")) return all;
    if (name.find_first_of("*|\\^$([") != std::string::npos) {
      keys.targets.Unsupported(
          "traind takes names and no pattern, so the spec adapts all linear "
          "layers");
      return all;
    }
    if (IsAmong(name, "lm_head embed_tokens embed_in embed_out wte")) {
      keys.targets.Unsupported(
          "the embeddings and the head take no adapter; "
          "model.lora.modules_to_save trains them in full");
    } else {
      targets.push_back(name);
    }
  }
  if (!targets.empty()) return targets;
  return keys.all_linear ? all : DefaultTargets(draft);
}

}  // namespace

std::string ModelName(Draft& draft, const std::string& name) {
  const bool on_hub = Location::Parse(name).is_hub_id() &&
                      !FindLocal(name, draft.arguments.path);
  return on_hub ? name : draft.Locate(name);
}

void ReadModel(Draft& draft, const Key& base, const Key& adapter) {
  v1::ModelSpec& model = draft.model();
  const std::vector<std::string> adapters = adapter.Words();
  if (adapters.size() > 1) {
    adapter.Unsupported(
        "a job starts from one adapter, here the last; merge the others first");
  }
  if (!adapters.empty()) {
    model.set_from(ModelName(draft, adapters.back()));
    base.NoEffect("the adapter names its own base model");
  } else if (base) {
    model.set_from(ModelName(draft, base.Text().value_or("")));
  } else {
    model.set_from("OWNER/MODEL");
    draft.recipe.Note(
        "The recipe names no model, so model.from is a placeholder.");
  }
  const Key revision = draft.top["model_revision revision_of_model"];
  if (adapters.empty() && Location::Parse(model.from()).is_hub_id()) {
    model.set_revision(revision.Text().value_or(""));
  } else {
    revision.NoEffect("the job does not start from that model on the hub");
  }
  const auto tokenizer =
      draft.top["tokenizer_name_or_path tokenizer_config"].Text();
  if (tokenizer && *tokenizer != base.Peek())
    model.set_tokenizer(ModelName(draft, *tokenizer));
  if (const Key config = draft.top["base_model_config"];
      config.Peek() == base.Peek())
    config.Carried();
}

void ReadBalancing(Draft& draft, const Key& key, bool by_default) {
  const bool is_local = !ConfigValue(draft, "model_type").empty();
  if (is_local && !HasExperts(draft)) {
    key.NoEffect("the model has no experts");
  } else if (const std::optional<double> weight = key.Number()) {
    // The key is an error for a model without experts, where 0 asks for
    // nothing.
    if (*weight != 0 || HasExperts(draft))
      draft.model().set_router_aux_loss_coef(*weight);
  } else if (!by_default && HasExperts(draft) &&
             ConfigValue(draft, "output_router_logits") != "true") {
    draft.model().set_router_aux_loss_coef(0);
  }
}

void ReadLength(Draft& draft, std::string_view names,
                std::optional<int> fallback) {
  std::optional<int> length = draft.top[names].Integer();
  if (!length) length = fallback;
  if (!length) return;
  int most = 0;
  if (absl::SimpleAtoi(ConfigValue(draft, "max_position_embeddings") +
                           ConfigValue(draft, "n_positions"),
                       &most) &&
      most < *length) {
    draft.recipe.Note(absl::StrCat("The model takes ", most, " tokens and not ",
                                   *length, ", so data.max_seq_len is ", most,
                                   "."));
    length = most;
  }
  draft.data().set_max_seq_len(*length);
}

void ReadLora(Draft& draft, const LoraKeys& keys) {
  constexpr std::string_view kSettings =
      "lora_r lora_rank lora_alpha use_rslora peft_use_rslora lora_target "
      "lora_target_modules lora_target_linear lora_modules_to_save "
      "additional_target lora_dropout";
  const Key& top = draft.top;
  if (!keys.enabled) {
    draft.MarkIdle(kSettings, "the recipe trains all weights");
    return;
  }
  v1::LoraSpec& lora = *draft.model().mutable_lora();
  if (keys.continues) {
    draft.MarkIdle(kSettings, "the adapter has its own settings");
    if (HasReference(ObjectiveOf(draft.spec))) {
      draft.recipe.Note(
          "The reference is the model with its adapter, and not the base.");
    }
    return;
  }
  lora.set_r(keys.r);
  lora.set_dropout(keys.dropout);
  if (keys.alpha) lora.set_alpha(*keys.alpha);
  draft.Copy(
      "lora_r lora_rank lora_alpha lora_dropout use_rslora peft_use_rslora");
  if (!lora.has_alpha()) lora.set_alpha(2.0 * lora.r());
  for (const std::string& name : TargetsOf(draft, keys))
    lora.add_target_modules(name);
  for (const std::string& name :
       top["lora_modules_to_save additional_target"].Words())
    lora.add_modules_to_save(name);
  if (ObjectiveOf(draft.spec) != ObjectiveType::kSft && lora.dropout() > 0 &&
      top["disable_dropout"].Flag().value_or(true)) {
    lora.set_dropout(0);
    top["lora_dropout"].NoEffect(
        "the trainer of this objective turns all dropout off");
  }
  const auto is_expert = [](const std::string& name) {
    return IsAmong(name, "all-linear gate* up_proj down_proj w1 w2 w3");
  };
  if (lora.dropout() > 0 && HasOnlyRoutedExperts(draft) &&
      std::ranges::any_of(lora.target_modules(), is_expert)) {
    lora.set_dropout(0);
    top["lora_dropout"].Unsupported("an adapter on experts takes no dropout");
    if (!top["lora_dropout"])
      draft.recipe.Note("An adapter on experts takes no dropout.");
  }
}

void Quantize(Draft& draft, const Key& key, const Key& type) {
  if (!draft.model().has_lora()) {
    key.Unsupported("4-bit weights need an adapter");
    return;
  }
  draft.model().set_quantize("nf4");
  if (type.Text().value_or("nf4") != "nf4")
    type.Unsupported("the spec rounds to nf4");
}

}  // namespace traind::recipes
