#include "worker/model/config/architecture.h"

#include <utility>

namespace traind {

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

std::set<std::string> Architecture::AllLinear() const {
  std::set<std::string> modules;
  for (int64_t layer = 0; layer < num_hidden_layers(); ++layer) {
    for (const Projection& part : ProjectionsOf(layer))
      modules.insert(part.name);
  }
  return modules;
}

std::vector<TokenRows> Architecture::AdaptedRows() const {
  std::vector<TokenRows> all = {
      {names.Embedding(), names.Embedding() + ".weight", lora.embedding_rows},
      {kHeadModule, names.head + ".weight", lora.head_rows}};
  std::erase_if(all, [](const TokenRows& rows) { return rows.ids.empty(); });
  return all;
}

void Architecture::SetDropout(double rate) {
  embedding_dropout = residual_dropout = rate;
  for (LayerSpec& layer : layers) {
    if (auto* attention = std::get_if<AttentionSpec>(&layer.token_mixer))
      attention->dropout = rate;
  }
}

}  // namespace traind
