#include "worker/model/load_balancing.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <utility>

#include "worker/device/memory.h"

namespace traind {

RouterStats::RouterStats(const Architecture& model) {
  for (const LayerSpec& layer : model.layers) {
    const auto* experts = std::get_if<MoeSpec>(&layer.feed_forward);
    if (experts == nullptr) continue;
    num_experts = experts->num_experts;
    tokens_of_experts.resize(tokens_of_experts.size() + num_experts);
  }
}

LoadBalancer::LoadBalancer(const Architecture& model, const TokenBatch& batch,
                           double scale, RouterStats* stats)
    : batch_(&batch),
      stats_(stats),
      coefficient_(scale * model.router_aux_loss_coef) {
  if (stats != nullptr) stats->targets += std::ssize(batch.targets);
}

void LoadBalancer::Record(const at::Tensor& probabilities,
                          std::span<const int64_t> choices) {
  if (batch_ == nullptr) return;
  const std::vector<int64_t>& starts = batch_->cu_seqlens;
  const int64_t experts = probabilities.size(1);
  const int64_t per_token = std::ssize(choices) / batch_->size();
  counts_.resize((starts.size() - 1) * experts);
  for (size_t segment = 0; segment + 1 < starts.size(); ++segment) {
    for (int64_t i = starts[segment] * per_token;
         i < starts[segment + 1] * per_token; ++i) {
      ++counts_[segment * experts + choices[i]];
      if (stats_ != nullptr)
        ++stats_->tokens_of_experts[layers_ * experts + choices[i]];
    }
  }
  probabilities_ = layers_++ == 0 ? probabilities.clone()
                                  : probabilities_.add_(probabilities);
}

void LoadBalancer::Finish() {
  const TokenBatch* batch = std::exchange(batch_, nullptr);
  if (layers_ == 0) return;
  const std::vector<int64_t>& starts = batch->cu_seqlens;
  const int64_t experts = probabilities_.size(1);
  const auto trained_before = [&](int64_t token) {
    return std::ranges::lower_bound(batch->logit_indices, token);
  };
  std::vector<int64_t> segment_of_token;
  for (size_t segment = 0; segment + 1 < starts.size(); ++segment) {
    const int64_t begin = starts[segment], end = starts[segment + 1];
    const double trained = trained_before(end) - trained_before(begin);
    const double pooled = layers_ * (end - begin);
    for (float& count : std::span(counts_).subspan(segment * experts, experts))
      count *= trained * experts / (pooled * pooled);
    segment_of_token.resize(end, segment);
  }
  // The loss is linear in the probabilities, with these factors.
  const c10::Device device = probabilities_.device();
  gradient_ =
      Upload(at::tensor(counts_, at::kFloat).view({-1, experts}), device)
          .index_select(
              0, Upload(at::tensor(segment_of_token, at::kLong), device));
  if (stats_ != nullptr)
    stats_->summed_losses.push_back(
        probabilities_.mul_(gradient_).sum(at::kDouble));
  probabilities_.reset();
  gradient_.mul_(coefficient_);
}

}  // namespace traind
