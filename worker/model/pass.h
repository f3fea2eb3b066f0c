#ifndef WORKER_MODEL_PASS_H_
#define WORKER_MODEL_PASS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/dropout.h"
#include "worker/device/device.h"
#include "worker/device/tensor_views.h"
#include "worker/model/generation_cache.h"
#include "worker/model/load_balancing.h"
#include "worker/model/rope_tables.h"
#include "worker/model/shared_prefixes.h"
#include "worker/model/workspace.h"

namespace traind {

// A dropout site is one place in the model, and its number selects the masks.
// Results depend on the numbers, so they must never change. A new kind of
// sublayer takes a range of its own.
inline constexpr uint32_t kEmbeddingSite = 0;
inline constexpr uint32_t kNeftuneSite = 1U << 30;
enum class LayerSite { kAttentionWeights = 1, kTokenMixer, kFeedForward };
constexpr uint32_t SiteOf(int layer, LayerSite site) {
  return 4 * layer + static_cast<int>(site);
}
// `part` counts the projections of one role, and must be below 4.
constexpr uint32_t AdapterSiteOf(int layer, Projection::Role role, int part) {
  const uint32_t number = static_cast<int>(role);
  return (1U << 31) + (number / 4 << 30) + 16 * layer + 4 * (number % 4) + part;
}

// Holds what all layers share while one batch runs through the model.
struct Pass {
  int64_t tokens() const { return cu_seqlens.back(); }

  // Returns the dropout of a site, for Device::ApplyDropout.
  kernels::DropoutCall DropoutAt(uint32_t site, double rate) const {
    return {.token_keys =
                static_cast<const uint64_t*>(dropout_keys.const_data_ptr()),
            .site = site,
            .rate = training ? static_cast<float>(rate) : 0};
  }

  void AddGradient(const at::Tensor& gradient, const at::Tensor& more) const {
    accumulate ? gradient.add_(more) : gradient.copy_(more);
  }

  Device& device;
  bool training;
  // These two are as in TrainOptions.
  bool recompute = false;
  bool accumulate = true;
  // If false, a forward pass leaves out the adapter, and runs the base model.
  bool adapted = true;
  // Is the batch's, which must outlive the pass.
  std::span<const int64_t> cu_seqlens;
  // Is the host's copy of the first dropout key.
  uint64_t seed;
  // These three are on the device. The first is int32.
  at::Tensor device_cu_seqlens, dropout_keys, positions;
  // Has an entry for each of the model's ropes.
  std::vector<RopeTables> ropes;
  Workspace work;
  CacheUse cached;
  // Is set if the batch has prefixes.
  std::optional<SharedPrefixes> prefixes;
  LoadBalancer balancer;
};

}  // namespace traind

#endif  // WORKER_MODEL_PASS_H_
