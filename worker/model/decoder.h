#ifndef WORKER_MODEL_DECODER_H_
#define WORKER_MODEL_DECODER_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <vector>

#include "worker/device/device.h"
#include "worker/device/phase_clock.h"
#include "worker/model/config/architecture.h"
#include "worker/model/decoder_layer.h"
#include "worker/model/generation_cache.h"
#include "worker/model/parameters.h"
#include "worker/model/token_batch.h"
#include "worker/model/trainable_tokens.h"
#include "worker/model/weight_store.h"

namespace traind {

struct TrainOptions {
  // Keeps only each layer's input, at the price of most of a second forward
  // pass. No result changes.
  bool recompute = false;
  // If false, the pass replaces the parameters' gradients, so that they need
  // not be cleared before it.
  bool accumulate = true;
  // Times the forward and the backward work, unless it is null.
  PhaseClock* clock = nullptr;
  // Receives what the routers did, unless it is null.
  RouterStats* router_stats = nullptr;
};

// A batch that has come as far as the final norm. Only the Decoder reads it.
// It is valid while the batch exists, and until the decoder's next batch.
struct ForwardResult {
  // These are the batch's arrays on the device.
  at::Tensor tokens, logit_indices, targets;
  // These are the lists of TrainableTokens::Find.
  at::Tensor adapted_indices, adapted_rows;
  Pass pass;
  PhaseClock* clock;
};

// A language model of any family, with its backward pass written out. It runs
// one batch at a time. Like LibTorch, it throws when memory runs out, and on a
// GPU it queues its work without waiting for it.
class Decoder {
 public:
  // The weights start as zeros; weights.h gives them their values.
  Decoder(Architecture architecture, Device& device,
          std::unique_ptr<WeightStore> weights);
  // Makes a model for a single rank.
  Decoder(Architecture architecture, Device& device,
          const Parameters::Layout& layout = {});
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Returns the parameters that such a model has, without their memory.
  static Parameters Outline(const Architecture& architecture);

  const Architecture& architecture() const { return model_; }
  const Parameters& parameters() const { return parameters_; }
  WeightStore& weights() const { return *weights_; }
  // Returns the type of the factors of the matrix products.
  at::ScalarType compute_type() const {
    return parameters_.layout().compute_type();
  }

  // Lays out frozen weights for the CPU's products, once they are loaded. That
  // takes memory for two more copies of them, and changes no result.
  void PackFrozenWeights();

  // Takes the memory for training on this many tokens. Otherwise it grows with
  // the batches, and on a GPU each growth waits for the device.
  void Reserve(int64_t tokens, bool recompute) const;

  // An Objective trains with these stages, in this order. A target's loss is
  // -log p(target). The logits exist for one chunk of the targets at a time.
  //
  // Runs the layers with dropout, and keeps what Backward needs.
  ForwardResult Forward(const TokenBatch& batch,
                        const TrainOptions& options) const;
  // Returns each target's loss. Only an objective that needs all losses before
  // it knows their gradients calls this, as it costs another pass over the
  // head.
  at::Tensor HeadForward(ForwardResult& forward) const;
  // Returns each target's loss, and runs the head backward. `grad_losses` holds
  // the objective's gradient for each loss, or is undefined if all are 1.
  at::Tensor HeadForwardBackward(ForwardResult& forward,
                                 const at::Tensor& grad_losses = {}) const;
  // Runs the rest of the model backward, into the parameters' gradients. Those
  // include the gradient of the experts' balancing loss.
  void Backward(ForwardResult& forward) const;

  // These three run without dropout.
  //
  // Returns each target's loss.
  at::Tensor Evaluate(const TokenBatch& batch) const;
  // Returns [tokens, vocab_size] logits, in the weights' type.
  at::Tensor Logits(const TokenBatch& batch) const;
  // Appends `tokens` to the cache's sequence, and gives the host the fp32
  // logits of the token after them.
  at::Tensor NextLogits(std::span<const int32_t> tokens,
                        GenerationCache& cache) const;

 private:
  struct Modules {
    Modules(const Architecture& model, Parameters& parameters);

    Parameter* token_embedding = nullptr;
    Parameter* position_embedding = nullptr;
    std::vector<DecoderLayer> layers;
    Norm final_norm;
    Parameter* head_weight = nullptr;
    Linear head;
    // With a tied head, these two have the same parameter.
    TrainableTokens embedding_rows, head_rows;
  };

  // `training` is null for any other pass.
  ForwardResult RunLayers(const TokenBatch& batch, const TrainOptions* training,
                          GenerationCache* cache = nullptr) const;
  at::Tensor RunHead(ForwardResult& forward, bool backward,
                     const at::Tensor& grad_losses) const;
  at::Tensor LogitsOf(const ForwardResult& forward,
                      const at::Tensor& normed) const;
  void ComputeLogits(const Pass& pass, const at::Tensor& input,
                     const at::Tensor& logits) const;
  void ScaleEmbeddings(const at::Tensor& values) const;
  void EmbeddingsBackward(const ForwardResult& forward) const;
  const ParameterGroup& final_norm_group() const {
    return groups_[groups_.size() - 2];
  }

  const Architecture model_;
  Device& device_;
  Parameters parameters_;
  Modules modules_;
  const std::unique_ptr<WeightStore> weights_;
  // Lists the groups as a forward pass acquires them: the embeddings, each
  // layer, the final norm and the head. A tied head's is the first again.
  std::vector<ParameterGroup> groups_;
  std::vector<RotaryEmbedding> ropes_;
  mutable WorkspaceMemory memory_;
};

}  // namespace traind

#endif  // WORKER_MODEL_DECODER_H_
