#include "worker/model/workspace.h"

#include <algorithm>
#include "kernels/attention.h"
#include "kernels/layers.h"
#include "worker/device/memory.h"

namespace traind {
namespace {

using SavedActivations = WorkspaceShape::SavedActivations;
using kernels::RoundUp;

// Logits exist only for this many trained tokens at a time. On a CPU the count
// is for fp32, and twice as many bf16 logits take the same memory.
constexpr int64_t kCpuHeadChunk = 256;
constexpr int64_t kGpuHeadChunk = 4096;
// The query, key and value projections share one.
constexpr int64_t kMostAdaptersOfAnInput = 3;

// Cuts tensors from `bytes`. If that is undefined it only counts.
struct Cutter {
  at::Tensor Take(int64_t rows, int64_t columns, at::ScalarType type) {
    const int64_t size = rows * columns * c10::elementSize(type);
    const int64_t start = next;
    next = RoundUp(start + size, 256);
    end = std::max(end, next);
    if (!bytes.defined()) return {};
    return bytes.narrow(0, start, size).view(type).view({rows, columns});
  }

  at::Tensor bytes;
  int64_t next = 0;
  int64_t end = 0;
};

Workspace Cut(const Architecture& model, const WorkspaceShape& shape,
              Cutter& cutter) {
  const int64_t tokens = shape.tokens;
  const int64_t projected = model.query_width() + 2 * model.key_width();
  const auto stream = [&] {
    return cutter.Take(tokens, model.hidden_size, at::kFloat);
  };
  const auto rows = [&](int64_t width) {
    return cutter.Take(tokens, width, shape.type);
  };
  const bool training = shape.saved != SavedActivations::kNothing;

  const int64_t rank = model.lora.rank;
  const int64_t inner_width =
      rank > 0 ? rank * std::ssize(model.ProjectionsOf(0)) : 0;

  Workspace work;
  LayerActivations block;
  for (int i = 0; i < model.layers; ++i) {
    if (i == 0 || training) block.input = stream();
    if (i == 0 || shape.saved == SavedActivations::kAll) {
      block.post_attention_residual = stream();
      block.query_key_value = rows(projected);
      if (model.has_qk_norm())
        block.unnormed = {rows(model.query_width()), rows(model.key_width())};
      block.attention_output = rows(model.query_width());
      block.logsumexp =
          cutter.Take(model.num_attention_heads, tokens, at::kFloat);
      block.up = rows((model.gated() ? 2 : 1) * model.intermediate_size);
      if (rank > 0) block.lora_hidden = rows(inner_width);
    }
    work.blocks.push_back(block);
  }
  work.output = stream();
  work.branch = rows(model.hidden_size);
  work.normed = rows(model.hidden_size);
  work.mean_rstd = cutter.Take(tokens, 2, at::kFloat);
  if (training) {
    work.grad_residual = stream();
    work.norm_sums =
        cutter.Take(kernels::DivideUp(tokens, kernels::kTokensPerPartialSum),
                    2 * model.hidden_size, at::kFloat);
    if (model.has_qk_norm())
      work.head_norm_sums = cutter.Take(tokens, model.head_dim, at::kFloat);
    if (rank > 0) work.grad_lora_hidden = rows(kMostAdaptersOfAnInput * rank);
  }
  if (training && model.lora.dropout > 0) {
    work.dropped =
        cutter.Take(1,
                    tokens * std::max({model.hidden_size, model.query_width(),
                                       model.intermediate_size}),
                    shape.type);
  }

  const int64_t overlap = cutter.next;
  work.activated = rows(model.intermediate_size);
  if (training) {
    cutter.next = overlap;
    work.grad_attention_output = rows(model.query_width());
    work.grad_query_key_value = rows(projected);
    const int64_t padded =
        kernels::AttentionBackwardCall::PaddedWidth(model.head_dim);
    if (shape.on_cpu)
      work.attention_scratch = cutter.Take(
          2 * model.num_attention_heads * tokens, padded, at::kFloat);
  }
  cutter.next = overlap;
  const int64_t cpu_chunk = kCpuHeadChunk * (shape.type == at::kFloat ? 1 : 2);
  const int64_t chunk =
      std::min(tokens, shape.on_cpu ? cpu_chunk : kGpuHeadChunk);
  work.head_input = cutter.Take(chunk, model.hidden_size, shape.type);
  // Rows are aligned, and an odd number of 64s apart, which spreads a column
  // over the cache's sets.
  work.logits =
      cutter.Take(chunk, RoundUp(model.vocab_size, 64) | 64, shape.type);
  return work;
}

}  // namespace

int64_t WorkspaceBytes(const Architecture& model, const WorkspaceShape& shape) {
  Cutter counter;
  Cut(model, shape, counter);
  return counter.end;
}

Workspace WorkspaceMemory::Allocate(const Architecture& model,
                                    const WorkspaceShape& shape,
                                    Device& device) {
  const int64_t needed = WorkspaceBytes(model, shape);
  if (!bytes_.defined() || bytes_.numel() < needed) {
    bytes_.reset();
    device.ReleaseCachedMemory();
    // A CPU's untouched pages cost nothing, and the room saves most later
    // growth.
    bytes_ = LargeZeros(shape.on_cpu ? needed + needed / 4 : needed, at::kByte,
                        device.place());
  }
  Cutter cutter{bytes_};
  return Cut(model, shape, cutter);
}

}  // namespace traind
