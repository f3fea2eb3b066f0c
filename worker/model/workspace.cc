#include "worker/model/workspace.h"

#include <algorithm>
#include <map>

#include "kernels/layers.h"
#include "worker/device/memory.h"
#include "worker/model/sublayer.h"

namespace traind {
namespace {

using kernels::RoundUp;

// The four projections of a gated delta net share one input.
constexpr int64_t kMostAdaptersOfAnInput = 4;

// Cuts tensors from `bytes`, one after the other. If `bytes` is undefined, it
// only counts. Setting `next` back makes the following tensors share memory
// with earlier ones.
struct Cutter {
  at::Tensor Take(int64_t rows, int64_t columns, at::ScalarType type) {
    const int64_t size = rows * columns * c10::elementSize(type);
    const int64_t start = next;
    next = RoundUp(start + size, 256);
    end = std::max(end, next);
    if (!bytes.defined() || columns == 0) return {};
    return bytes.narrow(0, start, size).view(type).view({rows, columns});
  }

  std::vector<at::Tensor> Take(const std::vector<BufferShape>& shapes) {
    std::vector<at::Tensor> tensors;
    tensors.reserve(shapes.size());
    for (const auto& [rows, columns, type] : shapes)
      tensors.push_back(Take(rows, columns, type));
    return tensors;
  }

  at::Tensor bytes;
  int64_t next = 0;
  int64_t end = 0;
};

SublayerBuffers Declared(const SublayerSpec& spec, const Architecture& model,
                         const WorkspaceShape& shape) {
  return std::visit(
      [&](const auto& kind) { return BuffersOf(kind, model, shape); }, spec);
}

// Returns the most tokens whose logits exist at once.
int64_t HeadChunk(const WorkspaceShape& shape) {
  return std::min(shape.tokens, shape.type == at::kFloat
                                    ? shape.traits.head_chunk_fp32
                                    : shape.traits.head_chunk_bf16);
}

// Returns the most weights that the projections of one input have together.
int64_t LargestLinear(const Architecture& model) {
  int64_t most = 0;
  for (int64_t layer = 0; layer < model.num_hidden_layers(); ++layer) {
    std::map<Projection::Role, int64_t> weights;
    for (const Projection& part : model.ProjectionsOf(layer)) {
      weights[part.role] += part.in_features * part.out_features;
      most = std::max(most, weights[part.role]);
    }
  }
  return most;
}

Workspace Cut(const Architecture& model, const WorkspaceShape& shape,
              Cutter& cutter) {
  const int64_t tokens = shape.tokens;
  const int64_t rank = model.lora.rank;
  const auto residual = [&] {
    return cutter.Take(tokens, model.hidden_size, at::kFloat);
  };
  const auto rows = [&](int64_t width) {
    return cutter.Take(tokens, width, shape.type);
  };

  Workspace work;
  work.layers.resize(model.layers.size());
  for (LayerActivations& layer : work.layers) {
    if (!shape.training()) cutter.next = 0;
    layer.input = residual();
  }
  const int64_t saved_start = cutter.next;
  int64_t widest_adapter_input = 0, normed_head_dim = 0;
  int64_t widest_norm = model.hidden_size;
  for (int i = 0; i < model.num_hidden_layers(); ++i) {
    if (shape.saved != SavedActivations::kAll) cutter.next = saved_start;
    const LayerSpec& spec = model.layers[i];
    LayerActivations& layer = work.layers[i];
    layer.post_attention_residual = residual();
    const SublayerBuffers mixer = Declared(spec.token_mixer, model, shape);
    normed_head_dim = std::max(normed_head_dim, mixer.normed_head_dim);
    widest_norm = std::max(widest_norm, mixer.widest_norm);
    layer.token_mixer.saved = cutter.Take(mixer.saved);
    layer.feed_forward.saved =
        cutter.Take(Declared(spec.feed_forward, model, shape).saved);
    const auto keep_output = [&](SublayerTensors& own) {
      own.output = rows(model.hidden_size);
      own.output_mean_rstd = cutter.Take(tokens, 2, at::kFloat);
    };
    if (!spec.token_mixer_post_norm.empty()) keep_output(layer.token_mixer);
    if (!spec.feed_forward_post_norm.empty()) keep_output(layer.feed_forward);
    if (rank == 0) continue;
    const std::vector<Projection> projections = model.ProjectionsOf(i);
    layer.lora_hidden = rows(rank * std::ssize(projections));
    for (const Projection& projection : projections)
      widest_adapter_input =
          std::max(widest_adapter_input, projection.in_features);
  }

  cutter.next = cutter.end;
  work.output = residual();
  work.branch = rows(model.hidden_size);
  work.normed = rows(model.hidden_size);
  work.mean_rstd = cutter.Take(tokens, 2, at::kFloat);
  if (shape.training()) {
    work.grad_residual = residual();
    work.norm_sums =
        cutter.Take(kernels::DivideUp(tokens, kernels::kTokensPerPartialSum),
                    2 * widest_norm, at::kFloat);
    work.head_norm_sums = cutter.Take(tokens, normed_head_dim, at::kFloat);
    work.grad_lora_hidden = rows(kMostAdaptersOfAnInput * rank);
    if (model.lora.dropout > 0)
      work.dropped = cutter.Take(1, tokens * widest_adapter_input, shape.type);
  }

  const int64_t scratch_start = cutter.next;
  const auto scratch = [&](const SublayerSpec& spec) {
    cutter.next = scratch_start;
    return cutter.Take(Declared(spec, model, shape).scratch);
  };
  for (int i = 0; i < model.num_hidden_layers(); ++i) {
    work.layers[i].token_mixer.scratch = scratch(model.layers[i].token_mixer);
    work.layers[i].feed_forward.scratch = scratch(model.layers[i].feed_forward);
  }
  cutter.next = scratch_start;
  const int64_t chunk = HeadChunk(shape);
  work.head_input = cutter.Take(chunk, model.hidden_size, shape.type);
  // The rows are aligned, and an odd multiple of 64 elements apart. That
  // spreads a column over the sets of the processor's cache.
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

int64_t TemporaryBytes(const Architecture& model, const WorkspaceShape& shape) {
  // The head keeps the logits of an adapter's own rows apart.
  const Lora& lora = model.lora;
  int64_t most =
      HeadChunk(shape) * c10::elementSize(shape.type) *
      (model.tied_head ? lora.embedding_rows : lora.head_rows).size();
  if (model.quantization && shape.traits.dequantizes_whole_matrices)
    most = std::max<int64_t>(
        most, LargestLinear(model) * c10::elementSize(shape.type));
  for (const LayerSpec& layer : model.layers) {
    most = std::max(
        {most, Declared(layer.token_mixer, model, shape).temporary_bytes,
         Declared(layer.feed_forward, model, shape).temporary_bytes});
  }
  return most;
}

Workspace WorkspaceMemory::Allocate(const Architecture& model,
                                    const WorkspaceShape& shape,
                                    Device& device) {
  const std::tuple key(shape.tokens, shape.type, shape.saved);
  if (bytes_.defined() && key == latest_shape_) return latest_;
  // Its tensors would keep the old memory alive.
  latest_ = {};
  const int64_t needed = WorkspaceBytes(model, shape);
  if (!bytes_.defined() || bytes_.numel() < needed) {
    bytes_.reset();
    device.ReleaseCachedMemory();
    const int64_t headroom = needed * shape.traits.workspace_headroom;
    bytes_ = LargeZeros(needed + headroom, at::kByte, device.place());
  }
  Cutter cutter{bytes_};
  latest_ = Cut(model, shape, cutter);
  latest_shape_ = key;
  return latest_;
}

}  // namespace traind
