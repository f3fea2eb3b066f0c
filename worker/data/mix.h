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

// Decides which positions of the training stream are new samples (branch 0) and
// which are replayed (branch 1). Const methods are thread-safe.
//
// If the replay fraction counts samples, floor(n * fraction) of a phase's first
// n positions are replayed. If it counts tokens, a position is replayed
// whenever replay is behind its fraction of the trained tokens. That depends on
// all earlier positions, so the result is cached.
class Mix {
 public:
  static constexpr int64_t kBillion = 1'000'000'000;

  // Returns the number of trained tokens in a draw's sample.
  using TokensOf = absl::FunctionRef<int64_t(Draw)>;

  // Describes the positions from `position` on that have one replay fraction.
  struct Phase {
    int64_t position;
    int64_t billionths;
    // Counts the replayed samples before this phase. It is used only if the
    // fraction counts samples.
    int64_t replayed;
  };

  explicit Mix(bool by_tokens = false) : by_tokens_(by_tokens) {}

  // Sets the replay fraction, which must be below 1, from `position` on. The
  // position must be 0 in the first call, and must never decrease.
  void SetShare(int64_t position, int64_t billionths);
  // Drops the cached decisions from `position` on. Call it when those draws
  // have come to mean other samples.
  void Forget(int64_t position);

  Draw At(int64_t position, TokensOf tokens_of) const;
  int64_t CountReplayed(int64_t length, TokensOf tokens_of) const;
  // Returns the greatest stream length that holds exactly `new_samples` new
  // samples.
  int64_t LengthHolding(int64_t new_samples, TokensOf tokens_of) const;

  const std::vector<Phase>& phases() const { return phases_; }

 private:
  // Holds the decisions for 64 positions, and the running totals after them.
  struct Block {
    uint64_t replay_bits = 0;
    int64_t replayed = 0;
    // Is the excess of replayed tokens over their fraction, in billionths of a
    // token.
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
