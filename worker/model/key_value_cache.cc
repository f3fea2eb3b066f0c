#include "worker/model/key_value_cache.h"

#include <ATen/ops/empty.h>
#include <algorithm>
#include <cmath>

namespace traind {

void KeyValueCache::Attend(int layer, const Attention& attention,
                           const Pass& pass) {
  const auto& [query, key, value] = attention.input;
  const int64_t end = tokens_ + pass.tokens();
  if (layer == std::ssize(layers_)) layers_.emplace_back();
  at::Tensor& kept = layers_[layer];
  if (!kept.defined() || kept.size(2) < end) {
    const at::Tensor larger =
        at::empty({2, key.size(1), 2 * end, key.size(2)}, key.options());
    if (kept.defined()) larger.narrow(2, 0, kept.size(2)).copy_(kept);
    kept = larger;
  }
  kept[0].slice(1, tokens_, end).copy_(key.transpose(0, 1));
  kept[1].slice(1, tokens_, end).copy_(value.transpose(0, 1));
  if (tokens_ == 0) return attention.Forward(pass);

  TORCH_CHECK(pass.tokens() == 1);
  const int64_t begin =
      attention.window > 0 ? std::max<int64_t>(0, end - attention.window) : 0;
  const at::Tensor seen = kept.slice(2, begin, end);
  // The queries that share a key head are the rows of one product.
  const at::Tensor grouped = query[0].unflatten(0, {key.size(1), -1});
  const at::Tensor weights = grouped.bmm(seen[0].mT())
                                 .to(at::kFloat)
                                 .div_(std::sqrt(key.size(2)))
                                 .softmax(-1);
  attention.output[0].copy_(
      weights.to(kept.scalar_type()).bmm(seen[1]).flatten(0, 1));
}

}  // namespace traind
