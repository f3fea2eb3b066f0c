#ifndef WORKER_MODEL_DECODER_H_
#define WORKER_MODEL_DECODER_H_

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "worker/device/device.h"
#include "worker/model/architecture.h"
#include "worker/model/decoder_layer.h"
#include "worker/model/key_value_cache.h"
#include "worker/model/parameters.h"
#include "worker/model/token_batch.h"

namespace traind {

// Follows a training pass, as its work is queued.
class PassObserver {
 public:
  virtual ~PassObserver() = default;

  // They alternate, as each chunk of the head goes both ways.
  virtual void BeginForward() = 0;
  virtual void BeginBackward() = 0;
  // The pass is about to read the values of parameters that start before this
  // block. It has not yet read any later ones.
  virtual void AwaitWeights(int64_t end_block) = 0;
  // The pass adds no more to gradients from this one on, in the order of
  // Parameters::all().
  virtual void FinishGradients(const Parameter& first) = 0;
};

struct TrainOptions {
  // Keeps only each block's input, at the price of most of a forward pass. No
  // result changes.
  bool recompute = false;
  PassObserver* observer = nullptr;
  // If false, the pass replaces the parameters' gradients, so that they need
  // not be cleared before it.
  bool accumulate = true;
};

// A language model of any family. Its weights start as zeros; see weights.h.
// Like LibTorch, it throws when memory runs out. It runs one batch at a time,
// and on CUDA never waits for the device.
class Decoder {
 public:
  Decoder(Architecture architecture, Device& device,
          const Parameters::Layout& layout = {});
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // The parameters that such a model has, without their memory.
  static Parameters Outline(const Architecture& architecture);

  const Parameters& parameters() const { return parameters_; }
  // Of the products' factors.
  at::ScalarType compute_type() const {
    return parameters_.layout().compute_type();
  }

  // Lays out frozen weights for the CPU's products, once they are loaded. That
  // takes memory for two more copies of them, and changes no result.
  void PackFrozenWeights();

  // Takes the memory for training on this many tokens, which else grows with
  // the batches; on CUDA that waits for the device.
  void Reserve(int64_t tokens, bool recompute) const;

  // The loss of each of the batch's targets, without dropout.
  at::Tensor Evaluate(const TokenBatch& batch) const;
  // The same with dropout. Adds the gradient of their sum to the parameters'.
  at::Tensor Train(const TokenBatch& batch,
                   const TrainOptions& options = {}) const;
  // [tokens, vocabulary], without dropout, in the weights' type.
  at::Tensor Logits(const TokenBatch& batch) const;
  // Appends `tokens` to the cache's sequence, and gives the host the fp32
  // logits of the token after them.
  at::Tensor NextLogits(std::span<const int32_t> tokens,
                        KeyValueCache& cache) const;

 private:
  // A pass, with the batch's arrays on the device.
  struct Run;

  struct Modules {
    Modules(const Architecture& model, Parameters& parameters);

    Parameter* token_embedding = nullptr;
    Parameter* position_embedding = nullptr;
    std::vector<DecoderLayer> blocks;
    Norm final_norm;
    Parameter* head_weight = nullptr;
    Linear head;
  };

  // `training` is null for any other pass.
  Run Forward(const TokenBatch& batch, const TrainOptions* training,
              KeyValueCache* cache = nullptr) const;
  // When training, it leaves the gradient of the last norm's output in its
  // place.
  at::Tensor Losses(Run& run, PassObserver* observer) const;
  void Backward(Run& run, const TrainOptions& options) const;

  const Architecture model_;
  Device& device_;
  Parameters parameters_;
  Modules modules_;
  at::Tensor inv_freq_;
  mutable WorkspaceMemory memory_;
};

}  // namespace traind

#endif  // WORKER_MODEL_DECODER_H_
