// A sublayer is the token mixer or the feed-forward part of a decoder layer.
// Each kind has a spec in config/layer_spec.h, and one file that defines the
// two overloads for that spec which are declared below.
#ifndef WORKER_MODEL_SUBLAYER_H_
#define WORKER_MODEL_SUBLAYER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/model/layers.h"
#include "worker/model/pass.h"

namespace traind {

// The DecoderLayer does the norms around a sublayer, and the dropout and the
// residual addition after it. `own` has the tensors that BuffersOf declared.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // Throws if a device with these traits cannot run the sublayer.
  virtual void CheckDevice(const DeviceTraits& /*traits*/) const {}

  // Reads the workspace's `normed`, and writes its result to `branch`.
  virtual void Forward(Pass& pass, SublayerTensors& own) const = 0;
  // Restores the saved tensors from `normed`. It need not give the result.
  virtual void Recompute(Pass& pass, SublayerTensors& own) const {
    Forward(pass, own);
  }
  // On entry, `branch` holds the gradient of the result, and `normed` holds the
  // input. It adds to the parameters' gradients. With `needs_grad_input`, it
  // also overwrites `normed` with the gradient of the input.
  virtual void Backward(const Pass& pass, SublayerTensors& own,
                        bool needs_grad_input) const = 0;

  virtual std::vector<Linear*> linears() = 0;
};

struct BufferShape {
  int64_t rows = 0;
  int64_t columns = 0;
  at::ScalarType type = at::kFloat;
};

// The memory that a sublayer needs for a pass. A buffer without columns stays
// undefined.
struct SublayerBuffers {
  // These keep their values from the forward pass to the backward pass.
  std::vector<BufferShape> saved;
  // These last for one call, as all sublayers and the head share their memory.
  std::vector<BufferShape> scratch;
  // Is the width of Workspace::head_norm_sums, if the sublayer norms heads.
  int64_t normed_head_dim = 0;
  // Is the width of any other norm that the sublayer has.
  int64_t widest_norm = 0;
  // Is what LibTorch's operators allocate outside the workspace.
  int64_t temporary_bytes = 0;
};

// CreateSublayer declares the sublayer's parameters. `model` holds the spec and
// must outlive the result.
SublayerBuffers BuffersOf(const AttentionSpec& spec, const Architecture& model,
                          const WorkspaceShape& shape);
std::unique_ptr<Sublayer> CreateSublayer(const AttentionSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters);

SublayerBuffers BuffersOf(const GatedDeltaNetSpec& spec,
                          const Architecture& model,
                          const WorkspaceShape& shape);
std::unique_ptr<Sublayer> CreateSublayer(const GatedDeltaNetSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters);

SublayerBuffers BuffersOf(const MlpSpec& spec, const Architecture& model,
                          const WorkspaceShape& shape);
std::unique_ptr<Sublayer> CreateSublayer(const MlpSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters);

SublayerBuffers BuffersOf(const MoeSpec& spec, const Architecture& model,
                          const WorkspaceShape& shape);
std::unique_ptr<Sublayer> CreateSublayer(const MoeSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters);

}  // namespace traind

#endif  // WORKER_MODEL_SUBLAYER_H_
