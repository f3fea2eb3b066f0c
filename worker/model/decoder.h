#ifndef WORKER_MODEL_DECODER_H_
#define WORKER_MODEL_DECODER_H_

#include <ATen/core/Tensor.h>

#include <functional>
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
  // Multiplies the gradient of the experts' balancing loss, which is a sum over
  // the targets.
  double balancing_scale = 1;
  // Is the scale of the noise on the embeddings; see kernels::NoiseCall.
  double neftune_noise_alpha = 0;
};

class Decoder;

// Each tensor has a float for each target of a batch.
struct TargetScores {
  at::Tensor losses;
  // Is 1 where the model finds the target the most likely token, and otherwise
  // 0.
  at::Tensor hits;
};

// Holds what a model needs to give its logits for the targets of a batch, one
// chunk at a time.
struct TeacherStates {
  const Decoder* model = nullptr;
  // Has the head's input for each target.
  at::Tensor hidden_states;
  // Holds the rows that an adapter puts into the head. It may be undefined.
  at::Tensor head_rows;
  // Is the head's weight if an adapter has a copy of it, and otherwise
  // undefined.
  at::Tensor head_weight;
};

// Makes the targets from `first` on, one for each of the teacher's states,
// learn the teacher's distribution. kernels::DivergenceCall gives their loss.
struct SoftTargets {
  int64_t first = 0;
  TeacherStates teacher;
  double temperature = 1, alpha = 1, beta = 0;
};

struct HeadOptions {
  // These are in order, and do not overlap. The loss of any other target is
  // its cross-entropy.
  std::vector<SoftTargets> soft_targets;
  // Takes all losses, and returns the objective's gradient for each. It must
  // not read those of soft targets. Without it, all gradients are 1. With it, a
  // head that has trained weights computes its logits twice.
  std::function<at::Tensor(const at::Tensor& losses)> grad_losses;
  // Is as in kernels::CrossEntropyCall.
  double label_smoothing = 0;
};

// A batch that has come as far as the final norm. Only the Decoder reads it.
// It is valid while the batch exists, and until the decoder's next batch.
struct ForwardResult {
  void Enter(PhaseClock::Phase phase) const {
    if (clock != nullptr) clock->Enter(phase);
  }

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
  // takes memory for one more copy of them, or two with `backward`, and changes
  // no result.
  void PackFrozenWeights(bool backward = true);

  // Takes the memory for a pass over this many tokens. Otherwise it grows with
  // the batches, and on a GPU each growth waits for the device.
  void Reserve(int64_t tokens, SavedActivations saved) const;

  // An Objective trains with these stages, in this order. The logits exist for
  // one chunk of the targets at a time.
  //
  // Runs the layers with dropout, and keeps what Backward needs.
  ForwardResult Forward(const TokenBatch& batch,
                        const TrainOptions& options) const;
  // Scores each target, and runs the head backward.
  TargetScores HeadForwardBackward(ForwardResult& forward,
                                   const HeadOptions& options = {}) const;
  // Runs the rest of the model backward, into the parameters' gradients. Those
  // include the gradient of the experts' balancing loss.
  void Backward(ForwardResult& forward) const;

  // These five run without dropout or noise. Unless `adapted` is true, they
  // leave out the adapter.
  //
  // Scores each target. Its loss is -log p(target).
  TargetScores Score(const TokenBatch& batch, bool adapted = true) const;
  at::Tensor Evaluate(const TokenBatch& batch, bool adapted = true) const {
    return Score(batch, adapted).losses;
  }
  // Returns what makes this model the teacher of the batch's targets. The
  // result outlasts later passes.
  TeacherStates Teach(const TokenBatch& batch, bool adapted = true) const;
  // Returns [tokens, vocab_size] logits, in the weights' type.
  at::Tensor Logits(const TokenBatch& batch) const;
  // Brings the sequences' slots up to date, and gives the host the fp32 logits
  // of the token after each sequence, as [sequences, vocab_size].
  at::Tensor NextLogits(std::span<const CachedSequence> sequences,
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

  struct PassOptions {
    // Is null for any other pass.
    const TrainOptions* training = nullptr;
    bool adapted = true;
    CacheUse cached;
  };

  // Names some targets whose logits exist at once. `soft` may be null.
  struct Chunk {
    int64_t begin, size;
    const SoftTargets* soft;
    float label_smoothing;
  };

  ForwardResult RunLayers(const TokenBatch& batch, PassOptions options) const;

  // These are in decoder_head.cc.
  static std::vector<Chunk> ChunksOf(const ForwardResult& forward,
                                     const HeadOptions& options);
  // Writes the chunk's part of `scores`. It leaves the head's input in the
  // workspace, and with `backward` also the gradient of the logits.
  void ScoreChunk(const ForwardResult& forward, const Chunk& chunk,
                  const TargetScores& scores, bool backward) const;
  // Follows ScoreChunk. `grad_losses` may be undefined.
  void ChunkBackward(const ForwardResult& forward, const Chunk& chunk,
                     const at::Tensor& grad_losses) const;
  at::Tensor LogitsOf(const ForwardResult& forward,
                      const at::Tensor& normed) const;
  void ComputeLogits(const Pass& pass, const at::Tensor& input,
                     const at::Tensor& head_rows,
                     const at::Tensor& logits) const;
  // Returns the rows that the pass's adapter puts into the head, if any.
  at::Tensor HeadRows(const Pass& pass) const {
    return pass.adapted ? modules_.head_rows.values() : at::Tensor();
  }

  // `lengths` has the length of each token's sequence.
  void AddNoise(const Pass& pass, const at::Tensor& lengths,
                double alpha) const;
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
