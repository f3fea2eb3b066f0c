#ifndef WORKER_MODEL_WORKSPACE_H_
#define WORKER_MODEL_WORKSPACE_H_

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

#include "worker/device/device.h"
#include "worker/model/config/architecture.h"

namespace traind {

// Says what each layer keeps from the forward pass. What the layers do not keep
// lies in memory that they all share.
enum class SavedActivations {
  // Is for evaluation and generation.
  kNothing,
  // Is for training with `trainer.recompute`.
  kInputs,
  kAll,
};

struct WorkspaceShape {
  bool training() const { return saved != SavedActivations::kNothing; }

  int64_t tokens;
  // Is the type of all but the residual stream and statistics, which are fp32.
  at::ScalarType type;
  const DeviceTraits& traits;
  SavedActivations saved;
  // Only TemporaryBytes reads these two.
  int64_t segments = 0;
  int64_t longest_segment = 0;
};

// Holds the tensors that one sublayer declared; see SublayerBuffers.
struct SublayerTensors {
  std::vector<at::Tensor> saved, scratch;
  // Holds the state of a LibTorch operator that draws its own dropout masks.
  // These are small, and lie outside the workspace's memory.
  std::array<at::Tensor, 2> generator_state;
  // Holds the result of SharedPrefixes::Attend, which lies outside it too.
  at::Tensor logsumexp_with_prefixes;
  // Says on the host where each expert's rows start.
  std::vector<int64_t> starts;
  // If a norm follows the sublayer, these hold its input and its statistics.
  at::Tensor output, output_mean_rstd;
};

// Holds what a layer's forward pass leaves for its backward pass. The outputs
// of the norms are computed again, as they are cheap.
struct LayerActivations {
  // These hold the residual stream before and after the token mixer.
  at::Tensor input, post_attention_residual;
  SublayerTensors token_mixer, feed_forward;
  // Holds the inner values of the layer's adapters, side by side.
  at::Tensor lora_hidden;
};

// Holds what a norm reads and writes, besides its input.
struct NormSpace {
  // Holds the gradient of the residual stream, in fp32. It may be undefined.
  at::Tensor grad_residual;
  // Holds a sublayer's result, which the next norm adds to the residual stream.
  // In the backward pass it holds the gradient of that. It may be undefined.
  at::Tensor branch;
  // Holds the output of the latest norm, or the gradient of that.
  at::Tensor normed;
  // Holds that norm's mean and reciprocal standard deviation for each token.
  at::Tensor mean_rstd;
  // Holds partial sums of the gradients of the norm's weight and bias. It may
  // be larger than one norm needs.
  at::Tensor norm_sums;
};

// Holds every large tensor of a pass. Each is [tokens, some width] unless it
// says otherwise, and its values start undefined.
struct Workspace : NormSpace {
  std::vector<LayerActivations> layers;
  // Holds the residual stream after the last layer.
  at::Tensor output;
  // Holds each token's part of the gradient of a head norm's weight.
  at::Tensor head_norm_sums;
  // These serve the adapters of one Linear. They hold the gradients of the
  // inner values, and a flat copy of the input after dropout.
  at::Tensor grad_lora_hidden, dropped;
  // These have rows for one chunk of the trained tokens. They share their
  // memory with the sublayers' scratch buffers.
  at::Tensor head_input, logits;
};

// Returns the size of a workspace, without allocating it.
int64_t WorkspaceBytes(const Architecture& model, const WorkspaceShape& shape);
// Returns the most that a pass allocates outside its workspace.
int64_t TemporaryBytes(const Architecture& model, const WorkspaceShape& shape);

// One piece of memory that every pass reuses, so that a steady step neither
// allocates nor takes page faults. It grows to the largest pass so far.
class WorkspaceMemory {
 public:
  // The result is valid until the next call. All calls give the same model and
  // device.
  Workspace Allocate(const Architecture& model, const WorkspaceShape& shape,
                     Device& device);

 private:
  at::Tensor bytes_;
  // Generation asks for the same shape for every token, so the latest result is
  // kept, with the tokens, the type and the saved activations that it is for.
  std::tuple<int64_t, at::ScalarType, SavedActivations> latest_shape_;
  Workspace latest_;
};

}  // namespace traind

#endif  // WORKER_MODEL_WORKSPACE_H_
