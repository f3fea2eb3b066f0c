// Computes the loss that keeps a mixture of experts from using only a few. For
// one segment of a batch, with E experts:
//
//   loss = E * the sum over the experts of chosen * probability
//
// `chosen` is the share of the tokens that went to the expert, and
// `probability` is the mean that the router gave it. Both are pooled over the
// layers. That is Transformers' loss for a batch of this one segment. It counts
// once for each trained token of the segment, as the cross-entropy does, so it
// depends neither on packing nor on ranks.
#ifndef WORKER_MODEL_LOAD_BALANCING_H_
#define WORKER_MODEL_LOAD_BALANCING_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "worker/model/config/architecture.h"
#include "worker/model/token_batch.h"

namespace traind {

// Adds up what the routers did in several passes.
struct RouterStats {
  explicit RouterStats(const Architecture& model);

  int64_t num_experts = 0;
  // Counts each expert's tokens, for one layer with experts after the other.
  std::vector<double> tokens_of_experts;
  // Holds each pass's summed balancing loss, as a double on the device.
  std::vector<at::Tensor> summed_losses;
  // Counts the targets, for each of which the loss counts once.
  int64_t targets = 0;
};

// Follows one pass of training. In a model without experts it does nothing.
class LoadBalancer {
 public:
  // The default one records nothing. `scale` multiplies the gradient, and
  // `stats` may be null.
  LoadBalancer() = default;
  LoadBalancer(const Architecture& model, const TokenBatch& batch, double scale,
               RouterStats* stats);

  // Each layer with experts calls this in turn. `probabilities` is [tokens,
  // experts], and `choices` lists the experts of one token after the other.
  void Record(const at::Tensor& probabilities,
              std::span<const int64_t> choices);
  // Ends the forward pass. From then on Record does nothing, so layers may run
  // again.
  void Finish();

  // Returns the gradient for any layer's probabilities, with the model's
  // coefficient.
  const at::Tensor& gradient() const { return gradient_; }

 private:
  // Is null unless it records.
  const TokenBatch* batch_ = nullptr;
  RouterStats* stats_ = nullptr;
  double coefficient_ = 0;
  int64_t layers_ = 0;
  // These are summed over the layers. They are [segments, experts] on the host,
  // and [tokens, experts] on the device.
  std::vector<float> counts_;
  at::Tensor probabilities_;
  at::Tensor gradient_;
};

}  // namespace traind

#endif  // WORKER_MODEL_LOAD_BALANCING_H_
