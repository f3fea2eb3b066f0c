#include "worker/model/decoder_layer.h"

#include <string>
#include <utility>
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

Norm DeclareIfNamed(const std::string& name, const Architecture& model,
                    int layer, Parameters& parameters) {
  if (name.empty()) return {};
  return DeclareNorm(model, model.names.LayerPrefix(layer) + name,
                     model.hidden_size, parameters);
}

}  // namespace

DecoderLayer::DecoderLayer(const Architecture& model, int index,
                           Parameters& parameters)
    : model_(model),
      spec_(model.layers[index]),
      index_(index),
      token_mixer_{
          DeclareIfNamed(spec_.token_mixer_norm, model, index, parameters),
          Create(spec_.token_mixer, model, index, parameters),
          DeclareIfNamed(spec_.token_mixer_post_norm, model, index, parameters),
          LayerSite::kTokenMixer},
      feed_forward_{
          DeclareIfNamed(spec_.feed_forward_norm, model, index, parameters),
          Create(spec_.feed_forward, model, index, parameters),
          DeclareIfNamed(spec_.feed_forward_post_norm, model, index,
                         parameters),
          LayerSite::kFeedForward} {}

void DecoderLayer::CheckDevice(const DeviceTraits& traits) const {
  token_mixer_.sublayer->CheckDevice(traits);
  feed_forward_.sublayer->CheckDevice(traits);
}

void DecoderLayer::PackWeights(Device& device, at::ScalarType input_type,
                               bool backward) {
  for (Sublayer* sublayer :
       {token_mixer_.sublayer.get(), feed_forward_.sublayer.get()}) {
    for (Linear* linear : sublayer->linears())
      linear->PackWeights(device, input_type, backward);
  }
}

void DecoderLayer::Forward(Pass& pass, const at::Tensor& previous) const {
  ForwardToFeedForward(pass, previous);
  RunBranch(pass, feed_forward_, pass.work.layers[index_].feed_forward);
}

void DecoderLayer::Recompute(Pass& pass) const {
  ForwardToFeedForward(pass, {});
  SublayerTensors& own = pass.work.layers[index_].feed_forward;
  // Only a norm after the sublayer needs its result.
  own.output.defined() ? RunBranch(pass, feed_forward_, own)
                       : feed_forward_.sublayer->Recompute(pass, own);
  // The token mixer has overwritten the gradient in `branch`.
  pass.work.branch.copy_(pass.work.grad_residual);
}

// Leaves the input of the feed-forward part in `normed`.
void DecoderLayer::ForwardToFeedForward(Pass& pass,
                                        const at::Tensor& previous) const {
  Workspace& work = pass.work;
  LayerActivations& own = work.layers[index_];
  // input = previous + branch, and normed = norm(input).
  token_mixer_.norm.Forward(pass, work, own.input, previous);
  // branch = dropout(token_mixer(normed)).
  RunBranch(pass, token_mixer_, own.token_mixer);
  // post_attention_residual = input + branch, and `normed` is the norm of that
  // or of the input.
  if (spec_.parallel_residual) {
    own.post_attention_residual.copy_(own.input).add_(work.branch);
    feed_forward_.norm.Forward(pass, work, own.input);
  } else {
    feed_forward_.norm.Forward(pass, work, own.post_attention_residual,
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
  BranchBackward(pass, feed_forward_, feed_forward_input, own.feed_forward,
                 /*needs_grad_input=*/true);
  NormSpace space = static_cast<const NormSpace&>(work);
  if (spec_.parallel_residual) {
    // The token mixer's result did not pass through the feed-forward part, so
    // its gradient is that of the layer's output.
    work.branch.copy_(work.grad_residual);
    space.branch.reset();
  }
  feed_forward_.norm.Backward(pass, space, feed_forward_input);

  // Only the embeddings and a norm come before the first token mixer.
  const Parameter* norm = token_mixer_.norm.weight;
  const bool needs_grad_input = index_ > 0 || model_.TrainsEmbeddings() ||
                                (norm != nullptr && !norm->frozen);
  BranchBackward(pass, token_mixer_, own.input, own.token_mixer,
                 needs_grad_input);
  if (needs_grad_input) token_mixer_.norm.Backward(pass, work, own.input);
}

// Reads `normed`, and leaves in `branch` what is added to the residual stream.
void DecoderLayer::RunBranch(Pass& pass, const Branch& branch,
                             SublayerTensors& own) const {
  if (own.output.defined()) {
    // The sublayer writes straight to where the backward pass finds its result.
    at::Tensor result = std::exchange(pass.work.branch, own.output);
    branch.sublayer->Forward(pass, own);
    branch.post_norm.ForwardApart(pass, own.output, own.output_mean_rstd,
                                  result);
    pass.work.branch = std::move(result);
  } else {
    branch.sublayer->Forward(pass, own);
  }
  ScaleAndDrop(pass, branch);
}

// Reads the gradient in `branch`, and leaves in `normed` the gradient of the
// first norm's output.
void DecoderLayer::BranchBackward(Pass& pass, const Branch& branch,
                                  const at::Tensor& input, SublayerTensors& own,
                                  bool needs_grad_input) const {
  ScaleAndDrop(pass, branch);
  if (own.output.defined())
    branch.post_norm.BackwardApart(pass, own.output, own.output_mean_rstd,
                                   pass.work.branch);
  branch.norm.Forward(pass, pass.work, input);
  branch.sublayer->Backward(pass, own, needs_grad_input);
}

// It is its own backward pass.
void DecoderLayer::ScaleAndDrop(const Pass& pass, const Branch& branch) const {
  if (model_.residual_scale != 1) pass.work.branch.mul_(model_.residual_scale);
  pass.device.ApplyDropout(
      pass.DropoutAt(SiteOf(index_, branch.site), model_.residual_dropout),
      pass.work.branch);
}

}  // namespace traind
