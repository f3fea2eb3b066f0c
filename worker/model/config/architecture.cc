#include "worker/model/config/architecture.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace traind {

std::string Lora::TensorName(const Projection& projection, char matrix) const {
  std::string module = projection.name;
  if (projection.experts > 0) {
    // PEFT wraps the experts' module once for each weight, with the up
    // projection's wrapper inside.
    module.erase(module.rfind('.'));
    if (projection.role == Projection::Role::kExpertsUp &&
        modules.contains(module + "." + MoeSpec::kDownProj))
      module += ".base_layer";
  }
  return kAdapterPrefix + module + ".lora_" + matrix + ".weight";
}

std::vector<Projection> Architecture::ProjectionsOf(int64_t layer) const {
  std::vector<Projection> all;
  const auto add = [&](const auto& sublayer) {
    for (Projection& projection : sublayer.Projections(hidden_size)) {
      projection.name.insert(0, names.LayerPrefix(layer));
      all.push_back(std::move(projection));
    }
  };
  std::visit(add, layers[layer].token_mixer);
  std::visit(add, layers[layer].feed_forward);
  return all;
}

std::vector<Projection> Architecture::AllProjections() const {
  std::vector<Projection> all;
  for (int64_t layer = 0; layer < num_hidden_layers(); ++layer)
    std::ranges::move(ProjectionsOf(layer), std::back_inserter(all));
  return all;
}

// A router stays exact, as in Transformers. Each expert must start a block.
std::set<std::string> Architecture::Quantizable() const {
  std::set<std::string> modules;
  for (const Projection& part : AllProjections()) {
    const bool whole_blocks =
        part.in_features * part.out_features % kernels::kFourBitBlockSize == 0;
    if (part.is_module || (part.experts > 0 && whole_blocks))
      modules.insert(part.name);
  }
  return modules;
}

bool Architecture::CanSharePrompts() const {
  const auto attends = [](const LayerSpec& layer) {
    return std::holds_alternative<AttentionSpec>(layer.token_mixer);
  };
  return !HasExperts() && std::ranges::all_of(layers, attends) &&
         std::ranges::none_of(ropes, &Rope::short_context);
}

double Architecture::CountMatrixWeights() const {
  double rows = (tied_head ? 1.0 : 2.0) * vocab_size;
  if (!names.position_embedding.empty()) rows += max_position_embeddings;
  double count = rows * hidden_size;
  for (const Projection& projection : AllProjections()) {
    count += 1.0 * projection.in_features * projection.out_features *
             std::max<int64_t>(1, projection.experts);
  }
  return count;
}

bool Architecture::HasExperts() const {
  return std::ranges::any_of(layers, [](const LayerSpec& layer) {
    return std::holds_alternative<MoeSpec>(layer.feed_forward);
  });
}

std::vector<TokenRows> Architecture::AdaptedRows() const {
  std::vector<TokenRows> all = {
      {names.Embedding(), names.Embedding() + ".weight", lora.embedding_rows},
      {kHeadModule, names.head + ".weight", lora.head_rows}};
  std::erase_if(all, [](const TokenRows& rows) { return rows.ids.empty(); });
  return all;
}

bool Architecture::Saves(std::string name) const {
  if (lora.modules_to_save.empty()) return false;
  if (name == names.head + ".weight") name = kHeadModule;
  while (!lora.modules_to_save.contains(name)) {
    const size_t dot = name.rfind('.');
    if (dot == std::string::npos) return false;
    name.erase(dot);
  }
  return true;
}

std::string Architecture::SavedTensorName(const std::string& parameter) const {
  const bool is_head = parameter == names.head + ".weight";
  return kAdapterPrefix +
         (is_head ? std::string(kHeadModule) + ".weight" : parameter);
}

bool Architecture::TrainsEmbeddings() const {
  return !frozen || !lora.embedding_rows.empty() || SavesEmbedding() ||
         Saves(names.body + names.position_embedding);
}

void Architecture::SetDropout(double rate) {
  embedding_dropout = residual_dropout = rate;
  for (LayerSpec& layer : layers) {
    if (auto* attention = std::get_if<AttentionSpec>(&layer.token_mixer))
      attention->dropout = rate;
  }
}

}  // namespace traind
