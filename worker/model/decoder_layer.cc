#include "worker/model/decoder_layer.h"

#include <variant>

namespace traind {
namespace {

std::unique_ptr<Sublayer> Create(const SublayerSpec& spec,
                                 const Architecture& model, int layer,
                                 Parameters& parameters) {
  return std::visit(
      [&](const auto& kind) {
        return CreateSublayer(kind, model, layer, parameters);
      },
      spec);
}

}  // namespace

DecoderLayer::DecoderLayer(const Architecture& model, int index,
                           Parameters& parameters)
    : model_(model),
      spec_(model.layers[index]),
      index_(index),
      token_mixer_norm_(DeclareNorm(
          model, model.names.LayerPrefix(index) + spec_.token_mixer_norm,
          model.hidden_size, parameters)),
      token_mixer_(Create(spec_.token_mixer, model, index, parameters)),
      feed_forward_norm_(DeclareNorm(
          model, model.names.LayerPrefix(index) + spec_.feed_forward_norm,
          model.hidden_size, parameters)),
      feed_forward_(Create(spec_.feed_forward, model, index, parameters)) {}

void DecoderLayer::CheckDevice(const DeviceTraits& traits) const {
  token_mixer_->CheckDevice(traits);
  feed_forward_->CheckDevice(traits);
}

void DecoderLayer::PackWeights(Device& device, at::ScalarType input_type) {
  for (Sublayer* sublayer : {token_mixer_.get(), feed_forward_.get()}) {
    for (Linear* linear : sublayer->linears())
      linear->PackWeights(device, input_type);
  }
}

void DecoderLayer::Forward(Pass& pass, const at::Tensor& previous) const {
  ForwardToFeedForward(pass, previous);
  feed_forward_->Forward(pass, pass.work.layers[index_].feed_forward);
  DropBranch(pass, LayerSite::kFeedForward);
}

void DecoderLayer::Recompute(Pass& pass) const {
  ForwardToFeedForward(pass, {});
  feed_forward_->Recompute(pass, pass.work.layers[index_].feed_forward);
  // The token mixer has overwritten the gradient in `branch`.
  pass.work.branch.copy_(pass.work.grad_residual);
}

// Leaves the input of the feed-forward part in `normed`.
void DecoderLayer::ForwardToFeedForward(Pass& pass,
                                        const at::Tensor& previous) const {
  Workspace& work = pass.work;
  LayerActivations& own = work.layers[index_];
  // input = previous + branch, and normed = norm(input).
  token_mixer_norm_.Forward(pass.device, work, own.input, previous);
  // branch = dropout(token_mixer(normed)).
  token_mixer_->Forward(pass, own.token_mixer);
  DropBranch(pass, LayerSite::kTokenMixer);
  // post_attention_residual = input + branch, and `normed` is the norm of that
  // or of the input.
  if (spec_.parallel_residual) {
    own.post_attention_residual.copy_(own.input).add_(work.branch);
    feed_forward_norm_.Forward(pass.device, work, own.input);
  } else {
    feed_forward_norm_.Forward(pass.device, work, own.post_attention_residual,
                               own.input);
  }
}

// Each half of the layer computes y = x + dropout(f(norm(x))), so
//   grad_x = grad_y + norm'(f'(dropout(grad_y))).
// The dropout overwrites `branch`, f' overwrites `normed`, and norm' adds to
// `grad_residual` and copies the sum to `branch`.
void DecoderLayer::Backward(Pass& pass) const {
  Workspace& work = pass.work;
  LayerActivations& own = work.layers[index_];

  const at::Tensor& feed_forward_input =
      spec_.parallel_residual ? own.input : own.post_attention_residual;
  DropBranch(pass, LayerSite::kFeedForward);
  feed_forward_norm_.Forward(pass.device, work, feed_forward_input);
  feed_forward_->Backward(pass, own.feed_forward, /*needs_grad_input=*/true);
  NormSpace space = static_cast<const NormSpace&>(work);
  if (spec_.parallel_residual) {
    // The token mixer's result did not pass through the feed-forward part, so
    // its gradient is that of the layer's output.
    work.branch.copy_(work.grad_residual);
    space.branch.reset();
  }
  feed_forward_norm_.Backward(pass, space, feed_forward_input);

  // Only embeddings can be trained before the first token mixer.
  const bool needs_grad_input = index_ > 0 || model_.TrainsEmbeddings();
  DropBranch(pass, LayerSite::kTokenMixer);
  token_mixer_norm_.Forward(pass.device, work, own.input);
  token_mixer_->Backward(pass, own.token_mixer, needs_grad_input);
  if (needs_grad_input) token_mixer_norm_.Backward(pass, work, own.input);
}

void DecoderLayer::DropBranch(const Pass& pass, LayerSite site) const {
  pass.device.ApplyDropout(
      pass.DropoutAt(SiteOf(index_, site), model_.residual_dropout),
      pass.work.branch);
}

}  // namespace traind
