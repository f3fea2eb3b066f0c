#include "worker/model/architecture.h"

namespace traind {
std::vector<Projection> Architecture::ProjectionsOf(int64_t layer) const {
  using enum Projection::Role;
  std::vector<Projection> all;
  const std::string prefix = names.LayerPrefix(layer);
  const std::vector<int64_t> widths =
      names.query_key_value.size() == 1
          ? std::vector{query_width() + 2 * key_width()}
          : std::vector{query_width(), key_width(), key_width()};
  all.reserve(widths.size() + 4);
  for (size_t i = 0; i < widths.size(); ++i) {
    all.push_back({kQueryKeyValue, prefix + names.query_key_value[i],
                   hidden_size, widths[i], query_key_value_bias});
  }
  all.push_back({kAttentionOut, prefix + names.attention_out, query_width(),
                 hidden_size, attention_out_bias});
  if (gated())
    all.push_back({kUp, prefix + names.mlp_gate, hidden_size, intermediate_size,
                   mlp_bias});
  all.push_back(
      {kUp, prefix + names.mlp_up, hidden_size, intermediate_size, mlp_bias});
  all.push_back({kDown, prefix + names.mlp_down, intermediate_size, hidden_size,
                 mlp_bias});
  return all;
}

}  // namespace traind
