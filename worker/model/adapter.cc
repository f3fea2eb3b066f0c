#include "worker/model/adapter.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/fs/git_lfs.h"
#include "common/job/output_folder.h"
#include "common/spec/spec.h"
#include "worker/hub/json_file.h"
#include "worker/model/bitsandbytes.h"
#include "worker/model/config/config_reader.h"
#include "worker/model/saved_modules.h"
#include "worker/model/stored_names.h"

namespace traind {
namespace {

constexpr char kTargetParameters[] = "target_parameters";
constexpr char kTokenIndices[] = "trainable_token_indices";
// PEFT has no key for the base's quantisation, and complains of unknown ones.
// It keeps any object under this key, and reads it only without a `task_type`.
constexpr char kFreeKey[] = "auto_mapping";

std::string LastPart(const std::string& module) {
  return module.substr(module.rfind('.') + 1);
}

// Returns true if PEFT takes this entry of `target_modules` for the gate or the
// up projection that Transformers 4 had in each expert.
bool NamesHalfOfGateUp(const ModuleNames& names, const std::string& target) {
  return names.experts_were_modules &&
         (target == names.expert_parts[0] || target == names.expert_parts[1]);
}

bool Selects(const ModuleNames& names, const std::string& target,
             const Projection& projection) {
  const bool is_linear = projection.is_module || names.experts_were_modules;
  if (target == kAllLinear) return is_linear;
  using enum Projection::Role;
  if (projection.role == kExpertsUp && NamesHalfOfGateUp(names, target))
    return true;
  if (projection.role == kExpertsDown &&
      (target == names.expert_parts[2] || target == MoeSpec::kDownProj))
    return is_linear;
  return projection.name == target || projection.name.ends_with("." + target);
}

// Returns the adapter's targets among the projections that are modules, or
// among those that are not. They are as short as picks these and no others.
std::set<std::string> TargetsOf(const Architecture& model, const Lora& lora,
                                bool modules) {
  const auto shortened = [&](const std::string& name) {
    return modules ? LastPart(name) : name.substr(name.rfind(".mlp.") + 1);
  };
  std::vector<Projection> all = model.AllProjections();
  std::set<std::string> whole, parts;
  for (const Projection& projection : all) {
    if (projection.is_module != modules ||
        !lora.modules.contains(projection.name))
      continue;
    whole.insert(projection.name);
    parts.insert(shortened(projection.name));
  }
  const bool parts_suffice =
      std::ranges::none_of(all, [&](const Projection& other) {
        return !lora.modules.contains(other.name) &&
               std::ranges::any_of(parts, [&](const std::string& part) {
                 return Selects(model.names, part, other);
               });
      });
  return parts_suffice ? parts : whole;
}

// Returns the `target_modules` of a spec that selects the adapter's modules.
std::set<std::string> TargetsInSpec(const Architecture& model,
                                    const Lora& lora) {
  std::set<std::string> targets = TargetsOf(model, lora, /*modules=*/true);
  targets.merge(TargetsOf(model, lora, /*modules=*/false));
  if (lora.doubles_gate_up)
    targets.insert({model.names.expert_parts[0], model.names.expert_parts[1]});
  return targets;
}

// Returns the `modules_to_save` of an adapter's config. A short name might also
// fit a module of a vision tower.
std::vector<std::string> SavedInConfig(const Architecture& model) {
  const std::set<std::string>& saved = model.lora.modules_to_save;
  if (!model.multimodal) return ShortenSavedModules(model, saved);
  std::vector<std::string> names(saved.begin(), saved.end());
  for (const std::string& module : saved) {
    if (const auto alias = AdapterAliasOf(model, kAdapterPrefix + module))
      names.emplace_back(absl::StripPrefix(*alias, kAdapterPrefix));
  }
  return names;
}

bool IsLowRankOrRows(const std::string& tensor) {
  return tensor.ends_with(".lora_A.weight") ||
         tensor.ends_with(".lora_B.weight") ||
         tensor.ends_with(".trainable_tokens_delta");
}

absl::Status Unsupported(std::string_view what) {
  return Failure("the adapter has ", what,
                 ", and only LoRA on the blocks' linear layers is supported, "
                 "with trainable tokens and modules_to_save; "
                 "merge it with PEFT");
}

// PEFT has a key for each of its variants, whose default is empty.
void RefuseVariants(const Json& config, ConfigReader& reader) {
  // These leave the tensors' meaning alone, or show in which tensors there are.
  const std::set<std::string> harmless = {
      "auto_mapping",        "exclude_modules",     "fan_in_fan_out",
      "inference_mode",      "init_lora_weights",   "layers_pattern",
      "layers_to_transform", "megatron_core",       "peft_version",
      "qalora_group_size",   "target_modules",      "task_type",
      "eva_config",          "ensure_weight_tying", kTokenIndices};
  for (const auto& [key, value] : config.items()) {
    reader.Require(value.empty() || value == false || harmless.contains(key) ||
                       reader.known_keys().contains(key),
                   key, "is not supported");
  }
  // The others change the base model's weights.
  const Json& start = Member(config, "init_lora_weights");
  reader.Require(!start.is_string() || start == "gaussian" || start == "eva" ||
                     start == "orthogonal",
                 "init_lora_weights", start.dump() + " is not supported");
}

// The only patterns that are supported are those with which PEFT doubles the
// rank and the alpha of the experts' `gate_up_proj`.
void ReadPatterns(const Json& config, ConfigReader& reader, Lora& lora) {
  const auto doubles = [&](const char* key, double value) {
    const Json& pattern = Member(config, key);
    return pattern.is_object() && pattern.size() == 1 &&
           pattern.begin().key().ends_with(MoeSpec::kGateUpProj) &&
           pattern.front() == 2 * value;
  };
  lora.doubles_gate_up = !reader.Texts(kTargetParameters).empty() &&
                         doubles("rank_pattern", lora.rank) &&
                         doubles("alpha_pattern", lora.alpha);
  if (!lora.doubles_gate_up) return;
  reader.Has("rank_pattern");
  reader.Has("alpha_pattern");
}

void ReadTokenIndices(const Json& config, ConfigReader& reader,
                      Adapter& adapter) {
  Json lists = Member(config, kTokenIndices);
  if (lists.empty()) return;
  if (!lists.is_object()) lists = {{"", lists}};
  for (const auto& [module, list] : lists.items()) {
    std::set<int32_t> seen;
    const auto is_new_id = [&](const Json& id) {
      return id.is_number_unsigned() && id <= INT32_MAX &&
             seen.insert(id.get<int32_t>()).second;
    };
    const bool valid =
        list.is_array() && std::all_of(list.begin(), list.end(), is_new_id);
    reader.Require(valid, kTokenIndices, "expected token ids, each once");
    if (valid) list.get_to(adapter.token_indices[module]);
  }
}

// PEFT's plain list applies to the embeddings, and to a head that is tied.
Json TokenIndicesOf(const Architecture& model) {
  if (model.lora.head_rows.empty()) return model.lora.embedding_rows;
  Json lists;
  for (const TokenRows& rows : model.AdaptedRows())
    lists[LastPart(rows.module)] = rows.ids;
  return lists;
}

// Follows the renaming of the adapter's tensors.
absl::Status FindSavedModules(Architecture model, Adapter& adapter) {
  std::vector<std::string> ends = adapter.modules_to_save;
  for (const std::string& name : adapter.modules_to_save)
    ends.push_back(ParameterNameOf(model.names, name));
  std::set<std::string>& saved = model.lora.modules_to_save;
  saved = SelectSavedModules(model, ends);
  StoredTensors& tensors = adapter.tensors;
  const std::string head = model.names.head + ".weight";
  // With Transformers 4, PEFT takes the head's name from the family.
  if (auto stored = tensors.extract(kAdapterPrefix + head))
    tensors[model.SavedTensorName(head)] = std::move(stored.mapped());
  const auto embedding =
      tensors.find(model.SavedTensorName(model.names.Embedding() + ".weight"));
  if (adapter.ensure_weight_tying && model.tied_head &&
      embedding != tensors.end()) {
    saved.insert({model.names.Embedding(), kHeadModule});
    tensors.try_emplace(model.SavedTensorName(head), embedding->second);
  }
  for (const auto& [name, tensor] : tensors) {
    // A tensor belongs to a saved module, or else it adapts another.
    if (model.Saves(std::string(absl::StripPrefix(name, kAdapterPrefix))) ==
        IsLowRankOrRows(name))
      return Unsupported(name);
  }
  adapter.lora.modules_to_save = std::move(saved);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Adapter> ReadAdapter(ModelFiles& files) {
  ASSIGN_OR_RETURN(const Path path, files.Require(kAdapterConfigFile));
  ASSIGN_OR_RETURN(const std::string text, ReadUnlessLfsPointer(path));
  ASSIGN_OR_RETURN(Json config, ParseJsonObject(text, path.string()));
  ConfigReader reader(config);
  reader.Require(reader.Text("peft_type", "") == "LORA", "peft_type",
                 "only LORA is supported");
  reader.Require(reader.Text("bias", "none") == "none", "bias",
                 "only none is supported");
  Adapter adapter{.lora = {.rank = reader.Size("r", 8),
                           .alpha = reader.Number("lora_alpha", 8),
                           .dropout = reader.Rate("lora_dropout", 0)},
                  .base = reader.Text("base_model_name_or_path", ""),
                  .base_revision = reader.Text("revision", "")};
  adapter.lora.use_rslora = reader.Flag("use_rslora", false);
  adapter.modules_to_save = reader.Texts("modules_to_save");
  adapter.ensure_weight_tying = Member(config, "ensure_weight_tying") == true;
  reader.Require(
      adapter.base_revision.empty() || IsRevision(adapter.base_revision),
      "revision", "expected a branch, a tag or a commit");
  adapter.trained_in_nf4 =
      Member(Member(config, kFreeKey), "quantize") == "nf4";
  adapter.target_parameters = reader.Texts(kTargetParameters);
  ReadPatterns(config, reader, adapter.lora);
  ReadTokenIndices(config, reader, adapter);
  RefuseVariants(config, reader);
  if (!reader.status().ok())
    return Failure(path.string(), ": ", reader.status().message());

  ASSIGN_OR_RETURN(const std::optional<Path> weights,
                   files.Find(kAdapterWeightsFile));
  if (!weights)
    return files.Missing(absl::StrCat(kAdapterWeightsFile,
                                      " (pickled weights are never loaded)"));
  ASSIGN_OR_RETURN(adapter.tensors, ReadSafetensors(*weights));
  // After a resize of the vocabulary, PEFT stores a saved table twice more.
  std::erase_if(adapter.tensors, [](const auto& tensor) {
    return tensor.first.ends_with(".original_module.weight") ||
           tensor.first.ends_with(".modules_to_save.weight");
  });
  bool has_lora = false;
  for (const auto& [name, tensor] : adapter.tensors) {
    if (name.starts_with(kAdapterPrefix) && name.ends_with(".lora_A.weight")) {
      has_lora = true;
    } else if (!IsLowRankOrRows(name) && adapter.modules_to_save.empty()) {
      return Unsupported(name);
    }
  }
  if (!has_lora) return Failure(weights->string(), " has no LoRA tensor");
  return adapter;
}

absl::Status PlaceTokenRows(const Architecture& model, Adapter& adapter) {
  Lora& lora = adapter.lora;
  for (const auto& [module, ids] : adapter.token_indices) {
    if (model.names.Embedding().ends_with(module)) {
      lora.embedding_rows = ids;
    } else if (module == kHeadModule || module == model.names.head) {
      lora.head_rows = ids;
    } else {
      return Unsupported(
          absl::StrCat(kTokenIndices, " for ", Printable(module)));
    }
  }
  // With Transformers 4, PEFT takes the head's name from the family.
  if (auto rows =
          adapter.tensors.extract(TokenRowsTensorName(model.names.head)))
    adapter.tensors[TokenRowsTensorName(kHeadModule)] =
        std::move(rows.mapped());
  if (!model.tied_head || lora.head_rows.empty()) return absl::OkStatus();
  if (lora.head_rows != lora.embedding_rows) {
    return Failure("the adapter's ", kTokenIndices,
                   " differ between the embeddings and the head, which are "
                   "tied; merge it with PEFT");
  }
  lora.head_rows.clear();
  return absl::OkStatus();
}

absl::StatusOr<Lora> ChooseLora(const Architecture& model,
                                const v1::LoraSpec& spec) {
  Lora lora{.rank = spec.r(),
            .alpha = spec.alpha(),
            .dropout = spec.dropout(),
            .use_rslora = spec.use_rslora()};
  const std::vector<std::string> saved(spec.modules_to_save().begin(),
                                       spec.modules_to_save().end());
  RETURN_IF_ERROR(CheckSavedModules(model, saved));
  lora.modules_to_save = SelectSavedModules(model, saved);
  Architecture saving = model;
  saving.lora = lora;
  const std::vector<Projection> all = model.AllProjections();
  std::set<std::string> halves;
  for (const std::string& target : spec.target_modules()) {
    std::set<std::string> choices;
    bool found = false;
    for (const Projection& projection : all) {
      choices.insert(LastPart(projection.name));
      if (!Selects(model.names, target, projection)) continue;
      found = true;
      // As in PEFT, a module that trains in full gets no LoRA.
      if (saving.Saves(projection.name)) continue;
      lora.modules.insert(projection.name);
      if (!projection.is_module && lora.dropout > 0) {
        return BadSpec(
            "model.lora.dropout: PEFT has none for experts and routers; set it "
            "to 0, or give target_modules such as [q_proj, k_proj, v_proj, "
            "o_proj]");
      }
      if (projection.role != Projection::Role::kExpertsUp) continue;
      if (NamesHalfOfGateUp(model.names, target)) halves.insert(target);
      lora.doubles_gate_up |= target == kAllLinear || halves.size() == 2;
    }
    if (found) continue;
    return BadSpec(
        "model.lora.target_modules: the model's blocks have no linear layer '",
        target, "'; ", SuggestFrom(target, {choices.begin(), choices.end()}));
  }
  if (lora.modules.empty()) {
    return BadSpec(
        "model.lora.modules_to_save: covers all target_modules, so nothing is "
        "left for LoRA; to train all weights, leave out model.lora");
  }
  if (halves.empty() || lora.doubles_gate_up) return lora;
  return BadSpec("model.lora.target_modules: the experts' ",
                 model.names.expert_parts[0], " and ",
                 model.names.expert_parts[1],
                 " are one weight, so give both or neither");
}

absl::Status FindTargets(const Architecture& model, Adapter& adapter) {
  std::set<std::string> known;
  for (const Projection& projection : model.AllProjections())
    known.insert(projection.name);
  for (auto& [stored, tensor] : std::exchange(adapter.tensors, {})) {
    const std::string name = ParameterNameOf(
        model.names, std::string(absl::StripPrefix(stored, kAdapterPrefix)));
    adapter.tensors[kAdapterPrefix + name] = std::move(tensor);
  }
  const bool names_down = std::ranges::any_of(
      adapter.target_parameters, [](const std::string& name) {
        return name.ends_with(MoeSpec::kDownProj);
      });
  for (const auto& [name, tensor] : adapter.tensors) {
    std::string_view owner = absl::StripPrefix(name, kAdapterPrefix);
    if (!absl::ConsumeSuffix(&owner, ".lora_A.weight")) continue;
    // This undoes Lora::TensorName.
    const bool is_inner = absl::ConsumeSuffix(&owner, ".base_layer");
    std::string module(owner);
    if (owner.ends_with(MoeSpec::kExperts))
      absl::StrAppend(
          &module, ".",
          is_inner || !names_down ? MoeSpec::kGateUpProj : MoeSpec::kDownProj);
    if (!known.contains(module)) return Unsupported(module);
    adapter.lora.modules.insert(module);
  }
  return FindSavedModules(model, adapter);
}

std::string FormatLora(const Architecture& model, const Lora& lora) {
  std::string text = absl::StrCat(
      "{r: ", lora.rank, ", alpha: ", lora.alpha,
      lora.use_rslora ? ", use_rslora: true" : "", ", target_modules: [",
      absl::StrJoin(TargetsInSpec(model, lora), ", "), "]");
  if (!lora.modules_to_save.empty()) {
    absl::StrAppend(
        &text, ", modules_to_save: [",
        absl::StrJoin(ShortenSavedModules(model, lora.modules_to_save), ", "),
        "]");
  }
  return text + "}";
}

void InheritLora(const Architecture& model, const Lora& stored,
                 v1::LoraSpec& spec) {
  // A spec that describes the adapter itself has always meant no dropout.
  if (!spec.has_dropout() && !spec.has_r() && !spec.has_alpha() &&
      spec.target_modules().empty())
    spec.set_dropout(stored.dropout);
  if (!spec.has_r()) spec.set_r(static_cast<int32_t>(stored.rank));
  if (!spec.has_alpha()) spec.set_alpha(stored.alpha);
  // Another alpha may give rsLoRA's scale by itself.
  if (!spec.has_use_rslora() && spec.alpha() == stored.alpha)
    spec.set_use_rslora(stored.use_rslora);
  if (spec.target_modules().empty()) {
    for (const std::string& target : TargetsInSpec(model, stored))
      spec.add_target_modules(target);
  }
  if (!spec.modules_to_save().empty()) return;
  for (const std::string& name :
       ShortenSavedModules(model, stored.modules_to_save))
    spec.add_modules_to_save(name);
}

absl::Status CheckSameLora(const Architecture& model, const Lora& stored) {
  const Lora& wanted = model.lora;
  if (stored.rank == wanted.rank &&
      std::abs(stored.scale() / wanted.scale() - 1) < 1e-5 &&
      stored.modules == wanted.modules &&
      stored.modules_to_save == wanted.modules_to_save &&
      stored.doubles_gate_up == wanted.doubles_gate_up &&
      (!stored.doubles_gate_up || stored.use_rslora == wanted.use_rslora))
    return absl::OkStatus();
  return BadSpec("model.lora: model.from is an adapter with ",
                 FormatLora(model, stored),
                 "; give the same or `lora: {}` to go on training it, or start "
                 "from its merged model");
}

std::string AdapterConfig(const Architecture& model, const ModelFiles& base) {
  const Lora& lora = model.lora;
  const bool whole_alpha = lora.alpha == std::floor(lora.alpha);
  Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base.reference()},
      {"revision", base.commit().empty() ? Json() : Json(base.commit())},
      {"r", lora.rank},
      {"lora_alpha",
       whole_alpha ? Json(static_cast<int64_t>(lora.alpha)) : Json(lora.alpha)},
      {"lora_dropout", lora.dropout},
      {"target_modules", TargetsOf(model, lora, /*modules=*/true)},
      {"fan_in_fan_out", model.weights_in_by_out},
      {"bias", "none"},
      {"inference_mode", true}};
  for (const std::string& name : TargetsOf(model, lora, /*modules=*/false))
    config[kTargetParameters].push_back(
        name.ends_with(MoeSpec::kRouter) ? name + ".weight" : name);
  if (lora.use_rslora) config["use_rslora"] = true;
  if (!lora.modules_to_save.empty())
    config["modules_to_save"] = SavedInConfig(model);
  if (lora.doubles_gate_up) {
    const std::string pattern = absl::StrCat(R"(.*\.)", MoeSpec::kGateUpProj);
    config["rank_pattern"][pattern] = 2 * lora.rank;
    config["alpha_pattern"][pattern] = 2 * lora.alpha;
  }
  // The tower of Gemma 3 and Mistral 3 has modules of the same names.
  if (std::ranges::count(model.names.other_parts, "vision_tower.") > 0)
    config["exclude_modules"] = R"(.*\bvision_tower\..*)";
  if (!model.AdaptedRows().empty())
    config[kTokenIndices] = TokenIndicesOf(model);
  if (model.quantization)
    config[kFreeKey] = {{"quantize", NameOf(model.quantization->type)}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace traind
