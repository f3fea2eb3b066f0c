#ifndef WORKER_GENERATE_SAMPLER_H_
#define WORKER_GENERATE_SAMPLER_H_

#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace traind {

// The options are applied in this order, as in Transformers.
struct SamplerOptions {
  // Divides the positive logits of the tokens so far, and multiplies the
  // negative.
  double repetition_penalty = 1;
  // With 0, the most likely token is always taken.
  double temperature = 0;
  // With 0, no token is left out.
  int64_t top_k = 0;
  double top_p = 1;
  uint64_t seed = 0;
};

class Sampler {
 public:
  explicit Sampler(const SamplerOptions& options)
      : options_(options), random_(options.seed) {}

  // The logits are finite, and `history` has the prompt too.
  int32_t Next(std::vector<float> logits, std::span<const int32_t> history);

 private:
  SamplerOptions options_;
  std::mt19937_64 random_;
};

}  // namespace traind

#endif  // WORKER_GENERATE_SAMPLER_H_
