#include "worker/optim/optimizer.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "common/base/text.h"
#include "common/spec/optimizer_spec.h"
#include "kernels/scalar.h"
#include "worker/device/memory.h"
#include "worker/optim/percentile_clipping.h"

namespace traind {
namespace {

using kernels::kBlockSize;

// Smaller tensors keep fp32 state: they are few, and more sensitive.
constexpr int64_t kLeastQuantizedElements = 4096;

}  // namespace

Optimizer::Optimizer(const v1::OptimizerSpec& spec, const Context& context)
    : context_(context),
      rule_(spec),
      layout_(kernels::LayoutOf(rule_.kind())),
      quantizes_(OptimizerType::Of(spec.type()).quantized),
      sums_(context.parameters, context.device, context.shards) {
  progress_.norm_histories.resize(context.parameters.all().size());
  if (spec.has_max_unorm()) {
    update_sums_.emplace(context.parameters, context.device, context.shards);
  }
}

absl::StatusOr<std::unique_ptr<Optimizer>> Optimizer::Create(
    const v1::TrainerSpec& trainer, const Context& context,
    const Path& paging_folder) {
  std::unique_ptr<Optimizer> optimizer(
      new Optimizer(trainer.optimizer(), context));
  std::vector<StateStore::Array> arrays;
  for (const Parameter& parameter : context.parameters.all()) {
    const int64_t bytes = optimizer->BlockBytes(arrays.size(), false);
    arrays.push_back({parameter.own.count, bytes});
    optimizer->state_bytes_ += parameter.own.count * bytes;
  }
  const bool paged = OptimizerType::Of(trainer.optimizer().type()).paged;
  ASSIGN_OR_RETURN(
      optimizer->store_,
      StateStore::Create(
          arrays, context.device.place(),
          paged ? context.device.OpenPager(paging_folder) : nullptr,
          ParseBytes(trainer.paging().resident_limit())));
  return optimizer;
}

int64_t Optimizer::StateBytes(const v1::OptimizerSpec& spec,
                              const Parameter& parameter) {
  const bool quantized = OptimizerType::Of(spec.type()).quantized &&
                         parameter.elements() >= kLeastQuantizedElements;
  return parameter.blocks() *
         kernels::BlockBytes(kernels::LayoutOf(UpdateRule(spec).kind()),
                             quantized);
}

int64_t Optimizer::NormBytes(const v1::OptimizerSpec& spec,
                             const Parameters& parameters) {
  const int64_t blocks = CountElements(parameters.all()) / kernels::kBlockSize;
  return blocks * int64_t{sizeof(float)} * (spec.has_max_unorm() ? 2 : 1);
}

absl::StatusOr<at::Tensor> Optimizer::MeasureGradients() {
  for (const Bucket& bucket : context_.parameters.buckets()) {
    context_.device.BlockSquares(
        bucket.own_gradients.const_data_ptr<float>(), bucket.own.count,
        sums_.At(bucket.first_block + bucket.own.first));
  }
  ASSIGN_OR_RETURN(gradient_squares_, sums_.TakeRuns());
  return gradient_squares_.sum().sqrt_();
}

absl::Status Optimizer::Step(double learning_rate,
                             const at::Tensor& gradient_scale) {
  ++progress_.steps;
  const v1::OptimizerSpec& spec = rule_.spec();
  std::vector<TensorOrder> orders;
  for (const Parameter& parameter : context_.parameters.all()) {
    const bool decays = parameter.decays && (parameter.shape.size() > 1 ||
                                             spec.decay_norms_and_biases());
    orders.push_back({1, decays ? spec.weight_decay() : 0, learning_rate});
  }
  if (spec.percentile_clipping() < kNormHistory || rule_.family() == "lamb" ||
      rule_.family() == "lars") {
    const double scale = gradient_scale.item<double>();
    if (std::isnan(scale)) return absl::OkStatus();
    RETURN_IF_ERROR(AdaptToNorms(scale, orders));
    return RunPass(orders, /*trial=*/false);
  }
  return RunPass(orders, /*trial=*/false, gradient_scale);
}

absl::Status Optimizer::AdaptToNorms(double gradient_scale,
                                     std::vector<TensorOrder>& orders) {
  const v1::OptimizerSpec& spec = rule_.spec();
  const std::vector<double> norms = sums_.NormsOf(gradient_squares_);
  for (size_t i = 0; i < orders.size(); ++i) {
    orders[i].gradient_scale = gradient_scale;
    if (spec.percentile_clipping() < kNormHistory) {
      orders[i].gradient_scale *= ClipToPercentile(
          spec.percentile_clipping(), progress_.steps,
          norms[i] * gradient_scale, progress_.norm_histories[i]);
    }
  }
  const auto trial = [&](const std::vector<TensorOrder>& tried) {
    return Try(tried);
  };
  if (rule_.family() == "lamb") return ApplyLambRatios(spec, trial, orders);
  if (rule_.family() == "lars")
    return ApplyLarsRatios(spec, norms, trial, orders);
  return absl::OkStatus();
}

bool Optimizer::IsQuantized(int tensor) const {
  return quantizes_ && context_.parameters.all()[tensor].elements() >=
                           kLeastQuantizedElements;
}

int64_t Optimizer::BlockBytes(int tensor, bool master) const {
  return master ? kBlockSize * int64_t{sizeof(float)}
                : kernels::BlockBytes(layout_, IsQuantized(tensor));
}

absl::Status Optimizer::VisitBlocks(
    StateStore::Access access,
    absl::FunctionRef<absl::Status(const Blocks&)> visit) {
  const auto& all = context_.parameters.all();
  for (int i = 0; i < std::ssize(all); ++i) {
    if (!all[i].master.defined()) continue;
    RETURN_IF_ERROR(visit({i, true, all[i].own.first, all[i].own.count,
                           static_cast<char*>(all[i].master.data_ptr())}));
  }
  if (layout_.states == 0) return absl::OkStatus();
  return store_->Visit(access, [&](int begin, int end) {
    for (int i = begin; i < end; ++i) {
      const StateStore::Run& run = store_->runs()[i];
      RETURN_IF_ERROR(
          visit({run.array, false, all[run.array].own.first + run.first_block,
                 run.blocks, run.memory}));
    }
    return absl::OkStatus();
  });
}

kernels::Segment Optimizer::SegmentOf(const StateStore::Run& run) const {
  const Parameter& parameter = context_.parameters.all()[run.array];
  const int64_t block = parameter.own.first + run.first_block;
  const int64_t into_own = run.first_block * kBlockSize;
  kernels::Segment segment{
      .gradients = parameter.own_gradient.const_data_ptr<float>() + into_own,
      .state = run.memory,
      .offset = block * kBlockSize,
      .blocks = run.blocks,
      .quantized = IsQuantized(run.array)};
  if (parameter.value.scalar_type() == at::kFloat) {
    segment.exact = parameter.own_value.data_ptr<float>() + into_own;
  } else {
    segment.rounded =
        static_cast<uint16_t*>(parameter.own_value.data_ptr()) + into_own;
  }
  if (parameter.master.defined()) {
    segment.exact = parameter.master.data_ptr<float>() + into_own;
  }
  if (update_sums_) {
    segment.old_squares = sums_.At(parameter.first_block + block);
    segment.new_squares = update_sums_->At(parameter.first_block + block);
  }
  return segment;
}

absl::Status Optimizer::RunPass(const std::vector<TensorOrder>& orders,
                                bool trial, const at::Tensor& gradient_scale) {
  if (store_->runs().empty()) return absl::OkStatus();
  kernels::Step step = rule_.At(progress_.steps);
  step.trial = trial;
  std::vector<kernels::Segment> segments;
  for (const StateStore::Run& run : store_->runs()) {
    const int64_t before = run.first_of_chunk ? 0
                                              : segments.back().blocks_before +
                                                    segments.back().blocks;
    kernels::Segment& segment = segments.emplace_back(SegmentOf(run));
    segment.blocks_before = before;
    segment.step = trial ? rule_.ForTrial(progress_.steps, orders[run.array])
                         : rule_.ForUpdate(progress_.steps, orders[run.array]);
  }
  // One upload for all chunks. Its memory is reused only in the kernels' order.
  const int64_t bytes = segments.size() * sizeof(kernels::Segment);
  const at::Tensor table =
      Upload(at::from_blob(segments.data(), {bytes}, at::kByte),
             context_.device.place());
  if (gradient_scale.defined()) {
    constexpr int64_t kColumn =
        (offsetof(kernels::Segment, step) +
         offsetof(kernels::TensorStep, gradient_scale)) /
        sizeof(float);
    table.view(at::kFloat)
        .view({std::ssize(segments), -1})
        .select(1, kColumn)
        .copy_(gradient_scale);
  }
  const auto* first =
      static_cast<const kernels::Segment*>(table.const_data_ptr());
  return store_->Visit(
      trial ? StateStore::Access::kRead : StateStore::Access::kReadAndWrite,
      [&](int begin, int end) {
        const kernels::Segment& last = segments[end - 1];
        context_.device.Update({step, first + begin, end - begin,
                                last.blocks_before + last.blocks});
        return absl::OkStatus();
      });
}

absl::StatusOr<TrialNorms> Optimizer::Try(
    const std::vector<TensorOrder>& orders) {
  RETURN_IF_ERROR(RunPass(orders, /*trial=*/true));
  ASSIGN_OR_RETURN(const at::Tensor parameters, sums_.TakeRuns());
  ASSIGN_OR_RETURN(const at::Tensor updates, update_sums_->TakeRuns());
  return TrialNorms{.parameters = sums_.NormsOf(parameters),
                    .updates = sums_.NormsOf(updates)};
}

}  // namespace traind
