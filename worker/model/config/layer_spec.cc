#include "worker/model/config/layer_spec.h"

namespace traind {

using enum Projection::Role;

std::vector<Projection> AttentionSpec::Projections(int64_t hidden_size) const {
  const std::vector<int64_t> widths =
      qkv_proj.size() == 1
          ? std::vector{query_width() + 2 * key_width()}
          : std::vector{query_width(), key_width(), key_width()};
  std::vector<Projection> all;
  all.reserve(widths.size() + 1);
  for (size_t i = 0; i < widths.size(); ++i)
    all.push_back(
        {kQueryKeyValue, qkv_proj[i], hidden_size, widths[i], qkv_bias});
  all.push_back({kAttentionOut, o_proj, query_width(), hidden_size, out_bias});
  return all;
}

std::vector<Projection> MlpSpec::Projections(int64_t hidden_size) const {
  std::vector<Projection> all;
  if (gated())
    all.push_back({kUp, gate_proj, hidden_size, intermediate_size, bias});
  all.push_back({kUp, up_proj, hidden_size, intermediate_size, bias});
  all.push_back({kDown, down_proj, intermediate_size, hidden_size, bias});
  return all;
}

}  // namespace traind
