#include "worker/model/rope_tables.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>

namespace traind {

RotaryEmbedding::RotaryEmbedding(const Rope& rope, c10::Device device)
    : rope_(rope),
      inv_freq_(at::tensor(rope.inv_freq, at::kFloat).to(device)),
      long_inv_freq_(at::tensor(rope.long_inv_freq, at::kFloat).to(device)) {}

RopeTables RotaryEmbedding::TablesFor(const at::Tensor& positions,
                                      const at::Tensor& lengths) const {
  const at::Tensor column = positions.to(at::kFloat).unsqueeze(1);
  const at::Tensor angles =
      column.mul(rope_.short_context > 0
                     ? at::where(lengths.gt(rope_.short_context).unsqueeze(1),
                                 long_inv_freq_, inv_freq_)
                     : inv_freq_);
  const at::Tensor table =
      at::stack({angles.cos(), angles.sin()}, 1).mul_(rope_.scale);
  if (rope_.query_growth == 0) return {table, table};
  const at::Tensor factors = positions.floor_divide(rope_.query_period)
                                 .to(at::kFloat)
                                 .log1p_()
                                 .mul_(rope_.query_growth)
                                 .add_(1);
  return {table.mul(factors.view({-1, 1, 1})), table};
}

}  // namespace traind
