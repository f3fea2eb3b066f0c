#include "worker/model/decoder.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include <utility>

namespace traind {
namespace {

// Logits exist only for this many trained tokens at a time.
constexpr int64_t kCpuHeadChunk = 256;
constexpr int64_t kGpuHeadChunk = 2048;

constexpr uint32_t kEmbeddingSite = 0;

}  // namespace

// A forward pass: its result and, when training, what the backward pass needs.
struct Decoder::Trace {
  at::Tensor tokens, positions;
  Pass pass;
  std::vector<Block::Saved> blocks;
  Norm::Saved final_norm;
  at::Tensor output;
};

Decoder::Decoder(Architecture architecture, Device& device,
                 const Parameters::Layout& layout)
    : model_(std::move(architecture)), device_(device) {
  const ModuleNames& names = model_.names;
  const auto declare_table = [&](const std::string& name, int64_t rows) {
    return parameters_.Declare({.name = name + ".weight",
                                .shape = {rows, model_.width},
                                .init_deviation = model_.init_deviation});
  };
  token_embedding_ =
      declare_table(names.body + names.token_embedding, model_.vocabulary);
  if (!names.position_embedding.empty()) {
    position_embedding_ = declare_table(names.body + names.position_embedding,
                                        model_.max_positions);
  }
  for (int i = 0; i < model_.layers; ++i) {
    blocks_.emplace_back(model_, i, parameters_);
  }
  final_norm_ = DeclareNorm(model_, names.body + names.final_norm, parameters_);
  head_.weight = model_.tied_head
                     ? token_embedding_
                     : declare_table(names.head, model_.vocabulary);
  parameters_.Allocate(device.place(), layout);
  rotary_frequencies_ =
      at::tensor(model_.rotary_frequencies, at::kFloat).to(device.place());
}

at::Tensor Decoder::Evaluate(const TokenBatch& batch) const {
  return Losses(batch, Forward(batch, /*training=*/false).output, {});
}

at::Tensor Decoder::Train(const TokenBatch& batch) const {
  Trace trace = Forward(batch, /*training=*/true);
  const at::Tensor gradient = at::zeros_like(trace.output);
  at::Tensor losses = Losses(batch, trace.output, gradient);
  Backward(trace, gradient);
  return losses;
}

at::Tensor Decoder::Logits(const TokenBatch& batch) const {
  return head_.Forward(Forward(batch, /*training=*/false).output);
}

at::Tensor Decoder::Upload(const std::vector<int64_t>& values) const {
  return at::tensor(values, at::kLong).to(device_.place());
}

Decoder::Trace Decoder::Forward(const TokenBatch& batch, bool training) const {
  const at::Tensor positions = Upload(batch.positions);
  Trace trace{.tokens = Upload(batch.tokens),
              .positions = positions,
              .pass = {.device = &device_,
                       .training = training,
                       .offsets = batch.offsets,
                       .dropout_keys = Upload(batch.dropout_keys),
                       .rotation = Rotation(positions, rotary_frequencies_)}};
  at::Tensor hidden =
      token_embedding_->value.index_select(0, trace.tokens).to(at::kFloat);
  if (position_embedding_ != nullptr) {
    hidden.add_(position_embedding_->value.index_select(0, positions));
  }
  trace.pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout).Apply(hidden);
  for (const Block& block : blocks_) {
    Block::Saved saved;
    hidden = block.Forward(trace.pass, hidden, saved);
    if (training) trace.blocks.push_back(std::move(saved));
  }
  trace.output = final_norm_.Forward(hidden, trace.final_norm);
  return trace;
}

void Decoder::Backward(Trace& trace, const at::Tensor& output_gradient) const {
  const at::Tensor gradient =
      final_norm_.Backward(trace.final_norm, output_gradient);
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
    block->Backward(trace.pass, trace.blocks.back(), gradient);
    trace.blocks.pop_back();
  }
  trace.pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout)
      .Apply(gradient);
  if (position_embedding_ != nullptr) {
    position_embedding_->gradient.index_add_(0, trace.positions, gradient);
  }
  if (model_.padding_token) {
    gradient.masked_fill_(trace.tokens.eq(*model_.padding_token).unsqueeze(1),
                          0);
  }
  token_embedding_->gradient.index_add_(0, trace.tokens, gradient);
}

at::Tensor Decoder::Losses(const TokenBatch& batch, const at::Tensor& output,
                           const at::Tensor& gradient) const {
  const at::Tensor predictors = Upload(batch.predictors);
  const at::Tensor targets = Upload(batch.targets).unsqueeze(1);
  const int64_t count = predictors.size(0);
  const int64_t chunk = output.is_cpu() ? kCpuHeadChunk : kGpuHeadChunk;
  const at::Tensor losses = at::empty({count, 1}, output.device());
  for (int64_t begin = 0; begin < count; begin += chunk) {
    const at::Tensor rows = predictors.slice(0, begin, begin + chunk);
    const at::Tensor wanted = targets.slice(0, begin, begin + chunk);
    const at::Tensor input = output.index_select(0, rows);
    const at::Tensor log_shares =
        head_.Forward(input).log_softmax(1, at::kFloat);
    const at::Tensor hit = log_shares.gather(1, wanted);
    losses.slice(0, begin, begin + chunk).copy_(hit.neg());
    if (!gradient.defined()) continue;
    // The logits' gradient is the softmax, less 1 at the target.
    log_shares.exp_().scatter_(1, wanted, hit.expm1());
    gradient.index_copy_(0, rows, head_.Backward(input, log_shares));
  }
  return losses.squeeze(1);
}

}  // namespace traind
