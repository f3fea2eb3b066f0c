#include "worker/model/saved_modules.h"

#include <utility>
#include <variant>

#include "absl/strings/ascii.h"
#include "common/base/text.h"

namespace traind {
namespace {

// Returns the modules of a layer that have weights and are no projections.
std::vector<std::string> OtherModulesOf(const LayerSpec& layer) {
  std::vector<std::string> names = {
      layer.token_mixer_norm, layer.token_mixer_post_norm,
      layer.feed_forward_norm, layer.feed_forward_post_norm};
  if (const auto* attention = std::get_if<AttentionSpec>(&layer.token_mixer))
    names.insert(names.end(), {attention->q_norm, attention->k_norm});
  if (const auto* net = std::get_if<GatedDeltaNetSpec>(&layer.token_mixer))
    names.insert(names.end(), {net->prefix + "conv1d", net->prefix + "norm"});
  std::erase(names, "");
  return names;
}

// Returns the full name of each module that has weights, or holds one that has.
std::set<std::string> AllModules(const Architecture& model) {
  std::set<std::string> all;
  const auto add = [&](std::string name) {
    while (all.insert(name).second && name.rfind('.') != std::string::npos)
      name.erase(name.rfind('.'));
  };
  const ModuleNames& names = model.names;
  add(kHeadModule);
  add(names.Embedding());
  add(names.body + names.final_norm);
  if (!names.position_embedding.empty())
    add(names.body + names.position_embedding);
  for (int64_t layer = 0; layer < model.num_hidden_layers(); ++layer) {
    const std::string prefix = names.LayerPrefix(layer);
    for (const std::string& name : OtherModulesOf(model.layers[layer]))
      add(prefix + name);
    // The weights of experts belong to one module.
    for (const Projection& projection : model.ProjectionsOf(layer))
      add(projection.experts > 0 ? prefix + MoeSpec::kExperts
                                 : projection.name);
  }
  return all;
}

// Returns the last part of a name. A layer's number keeps the part before it.
std::string EndOf(const std::string& module) {
  size_t dot = module.rfind('.');
  if (dot != std::string::npos && absl::ascii_isdigit(module[dot + 1]))
    dot = module.rfind('.', dot - 1);
  return module.substr(dot + 1);
}

}  // namespace

std::set<std::string> SelectSavedModules(const Architecture& model,
                                         const std::vector<std::string>& ends) {
  std::set<std::string> selected;
  if (ends.empty()) return selected;
  const std::set<std::string> wanted(ends.begin(), ends.end());
  // A module comes before those inside it.
  for (const std::string& module : AllModules(model)) {
    bool fits = wanted.contains(module) ||
                (module == kHeadModule && wanted.contains(model.names.head));
    bool inside = false;
    for (size_t dot = module.find('.'); dot != std::string::npos;
         dot = module.find('.', dot + 1)) {
      fits |= wanted.contains(module.substr(dot + 1));
      inside |= selected.contains(module.substr(0, dot));
    }
    if (fits && !inside) selected.insert(module);
  }
  return selected;
}

absl::Status CheckSavedModules(const Architecture& model,
                               const std::vector<std::string>& ends) {
  for (const std::string& end : std::set(ends.begin(), ends.end())) {
    if (!SelectSavedModules(model, {end}).empty()) continue;
    std::set<std::string> choices;
    for (const std::string& module : AllModules(model)) {
      std::string choice = EndOf(module);
      if (choice.find('.') == std::string::npos)
        choices.insert(std::move(choice));
    }
    return BadSpec("model.lora.modules_to_save: the model has no module '", end,
                   "' with weights; ",
                   SuggestFrom(end, {choices.begin(), choices.end()}));
  }
  return absl::OkStatus();
}

std::vector<std::string> ShortenSavedModules(
    const Architecture& model, const std::set<std::string>& saved) {
  std::set<std::string> ends;
  for (const std::string& module : saved) ends.insert(EndOf(module));
  // PEFT cannot load a saved module that lies inside another, so no name may
  // fit one.
  std::set<std::string> selected;
  for (const std::string& end : ends)
    selected.merge(SelectSavedModules(model, {end}));
  const std::set<std::string>& names = selected == saved ? ends : saved;
  return {names.begin(), names.end()};
}

}  // namespace traind
