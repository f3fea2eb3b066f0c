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
struct BlockActivations {
  // The residual stream, before the attention and after it.
  at::Tensor input, middle;
  // Side by side, and rotated.
  at::Tensor query_key_value;
  // If heads are normed: the queries and the keys before that.
  std::array<at::Tensor, 2> unnormed;
  at::Tensor attended;
  // [heads, tokens]
  at::Tensor log_sums;
  // Flash attention's, for its dropout. They are small, and not in the
  // workspace.
  std::array<at::Tensor, 2> flash_state;
  // With a gate, that and then the other.
  at::Tensor up;
  // The inner values of the block's adapters, side by side.
  at::Tensor low_rank;
};

struct WorkspaceShape {
  int64_t tokens;
  // Of all but the residual stream and the statistics, which are fp32.
  at::ScalarType type;
  bool on_cpu;
  // Of the blocks: only evaluation keeps nothing.
  enum class Keeps { kNothing, kInputs, kAll } keeps;
};

// What a norm reads and writes, besides its input.
struct NormSpace {
  // The gradient of its input, in fp32.
  at::Tensor of_stream;
  // What is added to its input, or the gradient of that. May be undefined.
  at::Tensor branch;
  // The latest norm's output, or the gradient of that; and its moments.
  at::Tensor normed, moments;
  at::Tensor norm_sums;
};

// Every large tensor of a pass, each [tokens, some width] unless it says
// otherwise. Their values start undefined.
struct Workspace : NormSpace {
  // What `shape` does not keep is shared by all blocks.
  std::vector<BlockActivations> blocks;
  // The stream after the last block.
  at::Tensor output;
  // Each token's part of the gradient of a head norm's weight.
  at::Tensor head_norm_sums;
  // For the adapters of one Linear: the gradients of their inner values, and
  // with dropout a flat copy of their input.
  at::Tensor of_low_rank, dropped;

  // These overlap the head's.
  at::Tensor activated, of_attended, of_query_key_value, attention_scratch;
  // The head's, with rows for a chunk of the trained tokens.
  at::Tensor head_input, logits;
};

int64_t WorkspaceBytes(const Architecture& model, const WorkspaceShape& shape);

// One piece of memory that every pass reuses, so that a steady step neither
// allocates nor takes page faults. It grows to the largest pass so far.
class WorkspaceMemory {
 public:
  // The result is valid until the next call.
  Workspace Lay(const Architecture& model, const WorkspaceShape& shape,
                Device& device);

 private:
  at::Tensor bytes_;
};

}  // namespace traind

#endif  // WORKER_MODEL_WORKSPACE_H_
