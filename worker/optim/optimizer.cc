#include "worker/optim/optimizer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <numeric>

namespace traind {
namespace {

// Smaller tensors keep fp32 state: they are few, and more sensitive.
constexpr int64_t kLeastQuantizedElements = 4096;

int64_t StateBytes(const kernels::Segment& segment) {
  constexpr int64_t kAlignment = alignof(kernels::FloatBlock);
  const int64_t bytes =
      segment.blocks * (segment.quantized ? sizeof(kernels::QuantizedBlock)
                                          : sizeof(kernels::FloatBlock));
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

absl::StatusOr<Optimizer> Optimizer::Create(const v1::OptimizerSpec& spec,
                                            const Parameters& parameters,
                                            Device& device,
                                            const Path& paging_folder) {
  Optimizer optimizer(parameters, device);
  optimizer.options_ = {.beta1 = spec.betas(0),
                        .beta2 = spec.betas(1),
                        .eps = spec.eps(),
                        .weight_decay = spec.weight_decay()};
  optimizer.paged_ = spec.type().starts_with("paged_");
  int64_t blocks = 0;
  for (const Parameter& parameter : parameters.all()) {
    const int64_t elements = parameter.value.numel();
    const kernels::Segment& segment = optimizer.segments_.emplace_back(
        kernels::Segment{.parameters = parameter.value.data_ptr<float>(),
                         .gradients = parameter.gradient.data_ptr<float>(),
                         .offset = 0,
                         .blocks = kernels::BlocksFor(elements),
                         .blocks_before = blocks,
                         .quantized = spec.type().ends_with("_8bit") &&
                                      elements >= kLeastQuantizedElements,
                         .decays = parameter.shape.size() > 1});
    blocks += segment.blocks;
    optimizer.state_bytes_ += StateBytes(segment);
  }

  if (optimizer.paged_) {
    ASSIGN_OR_RETURN(
        optimizer.state_,
        device.AllocatePaged(optimizer.state_bytes_, paging_folder));
  } else {
    const auto owner = std::make_shared<at::Tensor>(at::zeros(
        {optimizer.state_bytes_}, at::device(device.place()).dtype(at::kByte)));
    optimizer.state_ = std::shared_ptr<void>(owner, owner->data_ptr());
  }
  char* next = static_cast<char*>(optimizer.state_.get());
  for (kernels::Segment& segment : optimizer.segments_) {
    segment.state = next;
    next += StateBytes(segment);
  }
  return optimizer;
}

double Optimizer::GradientNorm() const {
  const int64_t blocks =
      segments_.back().blocks_before + segments_.back().blocks;
  const at::Tensor sums = at::empty({blocks}, device_->place());
  float* next = sums.data_ptr<float>();
  for (const at::Tensor& bucket : parameters_->gradient_buckets()) {
    const int64_t count = kernels::BlocksFor(bucket.numel());
    device_->BlockSquares(bucket.const_data_ptr<float>(), count, next);
    next += count;
  }
  const at::Tensor host = sums.cpu();
  const float* first = host.const_data_ptr<float>();
  return std::sqrt(std::accumulate(first, first + blocks, 0.0));
}

void Optimizer::Step(double learning_rate, double gradient_scale) {
  if (paged_) device_->Prefetch(state_.get(), state_bytes_);
  device_->AdamW(kernels::AdamWStep::Make(options_, ++steps_, learning_rate,
                                          gradient_scale),
                 segments_);
}

}  // namespace traind
