#include "worker/model/stored_names.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace traind {
namespace {

// Returns true if `name` had the part.
bool Replace(const std::string& from, const std::string& to,
             std::string& name) {
  const size_t at = name.find(from);
  if (at == std::string::npos || (at > 0 && !from.starts_with('.')))
    return false;
  name.replace(at, from.size(), to);
  return true;
}

}  // namespace

std::string ParameterNameOf(const ModuleNames& names, std::string stored) {
  for (const Renaming& renaming : names.renamings) {
    if (Replace(renaming.stored, renaming.ours, stored)) break;
  }
  return stored;
}

std::string ExportedNameOf(const ModuleNames& names, std::string parameter) {
  for (const Renaming& renaming : names.renamings) {
    if (renaming.exported && Replace(renaming.ours, renaming.stored, parameter))
      break;
  }
  return parameter;
}

std::optional<std::string> AdapterAliasOf(const Architecture& model,
                                          const std::string& tensor) {
  std::string name(absl::StripPrefix(tensor, kAdapterPrefix));
  for (const Renaming& renaming : model.names.renamings) {
    if (model.multimodal && !renaming.exported &&
        Replace(renaming.ours, renaming.stored, name))
      return kAdapterPrefix + name;
  }
  return std::nullopt;
}

StoredTensors KeepTextModel(const ModuleNames& names, StoredTensors& tensors) {
  StoredTensors others;
  for (auto& [name, tensor] : std::exchange(tensors, {})) {
    const auto starts_it = [&](const std::string& prefix) {
      return name.starts_with(prefix);
    };
    if (std::ranges::any_of(names.other_parts, starts_it)) {
      others[name] = std::move(tensor);
      continue;
    }
    // A second copy of a tensor stays in sight, as one that has no place.
    std::string ours = ParameterNameOf(names, name);
    if (tensors.contains(ours)) ours += " (under a second name)";
    tensors[ours] = std::move(tensor);
  }
  return others;
}

std::vector<std::string> ExpertMatrixNames(const ModuleNames& names,
                                           const std::string& parameter,
                                           int64_t experts) {
  const size_t last_dot = parameter.rfind('.');
  const std::string owner = parameter.substr(0, last_dot);
  if (!owner.ends_with(MoeSpec::kExperts)) return {};
  const std::span all(names.expert_parts);
  std::span<const std::string> parts = all.last(1);
  if (parameter.ends_with(MoeSpec::kGateUpProj)) parts = all.first(2);
  std::vector<std::string> matrices;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (const std::string& part : parts)
      matrices.push_back(
          absl::StrCat(owner, ".", expert, ".", part, ".weight"));
  }
  return matrices;
}

}  // namespace traind
