#include "worker/model/lora_layers.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <span>

namespace traind {
namespace {

// Consecutive adapters whose A matrices see the same input.
struct Group {
  // Returns their A matrices, one below the other.
  at::Tensor JoinedA() const {
    if (adapters.size() == 1) return adapters[0].a->value;
    std::vector<at::Tensor> matrices;
    for (const LoraLayer& adapter : adapters)
      matrices.push_back(adapter.a->value);
    return at::cat(matrices);
  }

  // Returns their part of a tensor that has columns for all the adapters.
  at::Tensor Own(const at::Tensor& inner) const {
    return inner.narrow(1, first * rank, std::ssize(adapters) * rank);
  }

  std::span<const LoraLayer> adapters;
  int64_t first, rank;
  kernels::DropoutCall dropout;
};

std::vector<Group> GroupsOf(const LoraLayers& layers, const Pass& pass) {
  const size_t size =
      pass.training && layers.dropout > 0 ? 1 : layers.all.size();
  std::vector<Group> groups;
  for (size_t i = 0; i < layers.all.size(); i += size) {
    const LoraLayer& first = layers.all[i];
    groups.push_back({std::span(layers.all).subspan(i, size),
                      static_cast<int64_t>(i), first.a->shape[0],
                      pass.DropoutAt(first.dropout_site, layers.dropout)});
  }
  return groups;
}

at::Tensor InnerOf(const LoraLayers& layers, const Pass& pass) {
  return pass.work.layers[layers.layer].lora_hidden.slice(
      1, layers.first_inner_column);
}

// Calls visit(adapter, its columns of `inner`, its columns of `output`).
template <typename Visit>
void ForEachAdapter(const LoraLayers& layers, const at::Tensor& inner,
                    const at::Tensor& output, Visit visit) {
  int64_t first = 0;
  for (const LoraLayer& adapter : layers.all) {
    const int64_t out = adapter.b->shape[0], rank = adapter.b->shape[1];
    visit(adapter, inner.narrow(1, first, rank),
          output.narrow(1, adapter.first_column, out));
    first += rank;
  }
}

// Returns room for a tensor like `other`.
at::Tensor DroppedLike(const Pass& pass, const at::Tensor& other) {
  return pass.work.dropped.narrow(1, 0, other.numel()).view(other.sizes());
}

at::Tensor AfterDropout(const Group& group, const Pass& pass,
                        const at::Tensor& input) {
  if (group.dropout.rate == 0) return input;
  at::Tensor dropped = DroppedLike(pass, input).copy_(input);
  pass.device.ApplyDropout(group.dropout, dropped);
  return dropped;
}

}  // namespace

void LoraLayers::Project(const Pass& pass, const at::Tensor& input) const {
  if (!pass.adapted) return;
  for (const Group& group : GroupsOf(*this, pass)) {
    pass.device.Gemm(AfterDropout(group, pass, input), group.JoinedA().t(),
                     group.Own(InnerOf(*this, pass)), {.alpha = scale});
  }
}

void LoraLayers::Expand(const Pass& pass, const at::Tensor& output) const {
  if (all.empty() || !pass.adapted) return;
  ForEachAdapter(*this, InnerOf(*this, pass), output,
                 [&](const LoraLayer& adapter, const at::Tensor& inner,
                     const at::Tensor& part) {
                   pass.device.Gemm(inner, adapter.b->value.t(), part,
                                    {.accumulate = true});
                 });
}

// The workspace's `grad_lora_hidden` receives scale grad_output B, which is the
// gradient of the inner values before they were scaled.
void LoraLayers::BeginBackward(const Pass& pass,
                               const at::Tensor& grad_output) const {
  ForEachAdapter(*this, pass.work.grad_lora_hidden, grad_output,
                 [&](const LoraLayer& adapter, const at::Tensor& grad_inner,
                     const at::Tensor& part) {
                   pass.device.Gemm(part, adapter.b->value, grad_inner,
                                    {.alpha = scale});
                 });
}

void LoraLayers::AddGradients(const Pass& pass, const at::Tensor& input,
                              const at::Tensor& grad_output) const {
  if (all.empty()) return;
  ForEachAdapter(*this, InnerOf(*this, pass), grad_output,
                 [&](const LoraLayer& adapter, const at::Tensor& inner,
                     const at::Tensor& part) {
                   pass.device.Gemm(part.t(), inner, adapter.b->gradient,
                                    {.accumulate = pass.accumulate});
                 });
  for (const Group& group : GroupsOf(*this, pass)) {
    const at::Tensor grad_inner = group.Own(pass.work.grad_lora_hidden).t();
    const at::Tensor kept = AfterDropout(group, pass, input);
    const at::Tensor& first = group.adapters[0].a->gradient;
    if (group.adapters.size() == 1) {
      pass.device.Gemm(grad_inner, kept, first,
                       {.accumulate = pass.accumulate});
      continue;
    }
    const at::Tensor joined =
        at::empty({grad_inner.size(0), kept.size(1)}, first.options());
    pass.device.Gemm(grad_inner, kept, joined);
    for (int64_t i = 0; i < std::ssize(group.adapters); ++i) {
      pass.AddGradient(group.adapters[i].a->gradient,
                       joined.narrow(0, i * group.rank, group.rank));
    }
  }
}

void LoraLayers::InputGradient(const Pass& pass,
                               const at::Tensor& grad_input) const {
  for (const Group& group : GroupsOf(*this, pass)) {
    const at::Tensor grad_inner = group.Own(pass.work.grad_lora_hidden);
    if (group.dropout.rate == 0) {
      pass.device.Gemm(grad_inner, group.JoinedA(), grad_input,
                       {.accumulate = true});
      continue;
    }
    const at::Tensor grad_kept = DroppedLike(pass, grad_input);
    pass.device.Gemm(grad_inner, group.JoinedA(), grad_kept);
    pass.device.ApplyDropout(group.dropout, grad_kept);
    grad_input.add_(grad_kept);
  }
}

}  // namespace traind
