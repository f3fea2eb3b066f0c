#ifndef WORKER_DATA_MIX_H_
#define WORKER_DATA_MIX_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "worker/data/blend.h"

namespace traind {

// Decides which positions of the stream are new (branch 0) and which replayed
// (branch 1). Const methods are thread-safe.
//
// By samples, floor(n * share) of a phase's first n positions are replayed. By
// tokens, a position is replayed if replay is behind its share of the trained
// tokens. That depends on all before it, so it is worked out once and kept.
class Mix {
 public:
  static constexpr int64_t kBillion = 1'000'000'000;

  // The trained tokens of a branch's draw.
  using TokensOf = absl::FunctionRef<int64_t(Draw)>;

  struct Phase {
    int64_t position;
    int64_t billionths;
    // Before it; only by samples.
    int64_t replayed;
  };

  explicit Mix(bool by_tokens = false) : by_tokens_(by_tokens) {}

  // From `position` on, which is 0 at first and never falls. The share is
  // below 1.
  void SetShare(int64_t position, int64_t billionths);
  // For when the draws from `position` on have become other samples.
  void Forget(int64_t position);

  Draw At(int64_t position, TokensOf tokens_of) const;
  int64_t CountReplayed(int64_t length, TokensOf tokens_of) const;
  // The greatest length that holds so many new samples.
  int64_t LengthHolding(int64_t new_samples, TokensOf tokens_of) const;

  const std::vector<Phase>& phases() const { return phases_; }

 private:
  // 64 positions, and where things stand after them.
  struct Block {
    uint64_t replay_bits = 0;
    int64_t replayed = 0;
    // Replayed tokens beyond their share, in billionths.
    int64_t surplus = 0;
  };

  // Holds the blocks that have been worked out so far. Const methods extend it.
  struct Cache {
    absl::Mutex mutex;
    std::vector<Block> blocks ABSL_GUARDED_BY(mutex);
  };

  const Phase& PhaseOf(int64_t position) const;
  int64_t CountBySamples(int64_t length) const;
  Block BlockAt(int64_t index, TokensOf tokens_of) const;

  bool by_tokens_;
  std::vector<Phase> phases_;
  // The pointer keeps a Mix movable, which a mutex is not.
  std::unique_ptr<Cache> cache_ = std::make_unique<Cache>();
};

}  // namespace traind

#endif  // WORKER_DATA_MIX_H_
