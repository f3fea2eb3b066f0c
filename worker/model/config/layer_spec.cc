#include "worker/model/config/layer_spec.h"

#include <utility>

namespace traind {

using enum Projection::Role;

std::vector<Projection> AttentionSpec::Projections(int64_t hidden_size) const {
  const std::vector<int64_t> widths =
      qkv_proj.size() == 1
          ? std::vector{query_width() + 2 * key_width()}
          : std::vector{q_proj_width(), key_width(), key_width()};
  std::vector<Projection> all;
  all.reserve(widths.size() + 1);
  for (size_t i = 0; i < widths.size(); ++i)
    all.push_back(
        {kQueryKeyValue, qkv_proj[i], hidden_size, widths[i], qkv_bias});
  all.push_back({kAttentionOut, o_proj, query_width(), hidden_size, out_bias});
  return all;
}

std::vector<Projection> GatedDeltaNetSpec::Projections(
    int64_t hidden_size) const {
  return {{kQueryKeyValue, prefix + "in_proj_qkv", hidden_size, conv_width()},
          {kQueryKeyValue, prefix + "in_proj_z", hidden_size, value_width()},
          {kQueryKeyValue, prefix + "in_proj_b", hidden_size, num_value_heads},
          {kQueryKeyValue, prefix + "in_proj_a", hidden_size, num_value_heads},
          {kAttentionOut, prefix + "out_proj", value_width(), hidden_size}};
}

std::vector<Projection> MlpSpec::Projections(int64_t hidden_size) const {
  std::vector<Projection> all;
  if (!gate_proj.empty())
    all.push_back({kUp, gate_proj, hidden_size, intermediate_size, bias});
  all.push_back({kUp, up_proj, hidden_size,
                 (fused_gate ? 2 : 1) * intermediate_size, bias});
  all.push_back({kDown, down_proj, intermediate_size, hidden_size, bias});
  return all;
}

std::vector<Projection> MoeSpec::Projections(int64_t hidden_size) const {
  std::vector<Projection> all = {{Projection::Role::kRouter, kRouter,
                                  hidden_size, num_experts, /*bias=*/false,
                                  /*is_module=*/false}};
  if (shared_expert_size > 0)
    all.push_back(
        {Projection::Role::kRouter, "mlp.shared_expert_gate", hidden_size, 1});
  const auto add_experts = [&](Projection::Role role, const char* name,
                               int64_t in, int64_t out) {
    all.push_back({role, std::string(kExperts) + "." + name, in, out,
                   /*bias=*/false, /*is_module=*/false, num_experts,
                   num_experts_per_tok});
  };
  add_experts(kExpertsUp, kGateUpProj, hidden_size, 2 * intermediate_size);
  add_experts(kExpertsDown, kDownProj, intermediate_size, hidden_size);
  if (shared_expert_size == 0) return all;
  const MlpSpec shared{.intermediate_size = shared_expert_size,
                       .gate_proj = "mlp.shared_expert.gate_proj",
                       .up_proj = "mlp.shared_expert.up_proj",
                       .down_proj = "mlp.shared_expert.down_proj"};
  for (Projection& projection : shared.Projections(hidden_size))
    all.push_back(std::move(projection));
  return all;
}

}  // namespace traind
