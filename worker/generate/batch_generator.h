#ifndef WORKER_GENERATE_BATCH_GENERATOR_H_
#define WORKER_GENERATE_BATCH_GENERATOR_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "worker/generate/sampler.h"
#include "worker/model/decoder.h"

namespace traind {

// This many sequences run at once, if they fit.
inline constexpr int kDefaultBatchSize = 64;
// A pass starts prompts up to this many tokens, or one longer prompt. That
// bounds its memory.
inline constexpr int64_t kPromptTokensOfAPass = 1024;

struct GenerationRequest {
  // Must not be empty.
  std::vector<int32_t> prompt;
  // Is at least 1.
  int64_t max_tokens = 1;
  SamplerOptions sampling;
  // Sees the answer after each of its tokens, and returns true to end it there.
  std::function<bool(std::span<const int32_t> answer)> ends;
  // Takes the whole answer, and whether `ends` ended it. It may add requests.
  std::function<void(std::span<const int32_t> answer, bool stopped)> done;
};

// Continues many prompts at once. A waiting prompt starts as soon as another
// has ended, so no slot waits for the longest answer. On a CPU, an answer does
// not depend on the others.
class BatchGenerator {
 public:
  // No prompt with its answer may be longer than `most_tokens`. `model` must
  // outlive the generator.
  BatchGenerator(const Decoder& model, int slots, int64_t most_tokens)
      : model_(model), cache_(slots, most_tokens), running_(slots) {}

  void Add(GenerationRequest request) {
    waiting_.push_back(std::move(request));
  }
  bool idle() const;

  // Runs one pass, which gives each running sequence one more token. If there
  // are none, it still runs a pass, as ranks with sharded weights must.
  absl::Status Step();

 private:
  struct Sequence {
    GenerationRequest request;
    Sampler sampler;
    // Holds the prompt and the answer so far.
    std::vector<int32_t> tokens;
  };

  void StartWaiting();

  const Decoder& model_;
  GenerationCache cache_;
  std::deque<GenerationRequest> waiting_;
  // Has an entry for each slot.
  std::vector<std::optional<Sequence>> running_;
};

// Returns the bytes that a generator keeps for each sequence of this length.
int64_t CacheBytesOfASlot(const Architecture& model, at::ScalarType type,
                          int64_t tokens);

// Readies a frozen model for up to `wanted` sequences of `most_tokens` at once.
// Returns how many of them fit, beside its weights, in `memory_bytes`. That is
// at least 1.
int PrepareToGenerate(Decoder& model, int wanted, int64_t most_tokens,
                      int64_t memory_bytes);

}  // namespace traind

#endif  // WORKER_GENERATE_BATCH_GENERATOR_H_
