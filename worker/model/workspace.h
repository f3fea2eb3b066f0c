#ifndef WORKER_MODEL_WORKSPACE_H_
#define WORKER_MODEL_WORKSPACE_H_

#include <ATen/core/Tensor.h>
#include <array>
#include <cstdint>
#include <vector>
#include "worker/device/device.h"
#include "worker/model/architecture.h"

namespace traind {

// What a block's forward pass leaves for its backward pass. The norms and the
// activation are worked out again, as they are cheap.
struct LayerActivations {
  // The residual stream, before the attention and after it.
  at::Tensor input, post_attention_residual;
  // Side by side, and rotated.
  at::Tensor query_key_value;
  // If heads are normed: the queries and the keys before that.
  std::array<at::Tensor, 2> unnormed;
  at::Tensor attention_output;
  // [heads, tokens]
  at::Tensor logsumexp;
  // Flash attention's, for its dropout. They are small, and not in the
  // workspace.
  std::array<at::Tensor, 2> flash_state;
  // With a gate, that and then the other.
  at::Tensor up;
  // The inner values of the block's adapters, side by side.
  at::Tensor lora_hidden;
};

struct WorkspaceShape {
  int64_t tokens;
  // Of all but the residual stream and the statistics, which are fp32.
  at::ScalarType type;
  bool on_cpu;
  // Of the blocks: only evaluation keeps nothing.
  enum class SavedActivations { kNothing, kInputs, kAll } saved;
};

// What a norm reads and writes, besides its input.
struct NormSpace {
  // The gradient of its input, in fp32.
  at::Tensor grad_residual;
  // What is added to its input, or the gradient of that. May be undefined.
  at::Tensor branch;
  // The latest norm's output, or the gradient of that; and its moments.
  at::Tensor normed, mean_rstd;
  at::Tensor norm_sums;
};

// Every large tensor of a pass, each [tokens, some width] unless it says
// otherwise. Their values start undefined.
struct Workspace : NormSpace {
  // What `shape` does not keep is shared by all blocks.
  std::vector<LayerActivations> blocks;
  // The stream after the last block.
  at::Tensor output;
  // Each token's part of the gradient of a head norm's weight.
  at::Tensor head_norm_sums;
  // For the adapters of one Linear: the gradients of their inner values, and
  // with dropout a flat copy of their input.
  at::Tensor grad_lora_hidden, dropped;

  // These overlap the head's.
  at::Tensor activated, grad_attention_output, grad_query_key_value,
      attention_scratch;
  // The head's, with rows for a chunk of the trained tokens.
  at::Tensor head_input, logits;
};

int64_t WorkspaceBytes(const Architecture& model, const WorkspaceShape& shape);

// One piece of memory that every pass reuses, so that a steady step neither
// allocates nor takes page faults. It grows to the largest pass so far.
class WorkspaceMemory {
 public:
  // The result is valid until the next call.
  Workspace Allocate(const Architecture& model, const WorkspaceShape& shape,
                     Device& device);

 private:
  at::Tensor bytes_;
};

}  // namespace traind

#endif  // WORKER_MODEL_WORKSPACE_H_
