#ifndef SERVER_SCHEDULER_AWAKE_CLOCK_H_
#define SERVER_SCHEDULER_AWAKE_CLOCK_H_

#include <algorithm>
#include <chrono>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace traind {

// Measures time, but stands still while the scheduler's thread is held up. A
// stalled disk or a suspended process therefore makes no rank look late. The
// clock never goes back, and it is thread-safe.
class AwakeClock {
 public:
  // The clock runs on for at most `longest_gap` after each call of Tick.
  explicit AwakeClock(absl::Duration longest_gap) : longest_gap_(longest_gap) {}

  // Tells the clock that the scheduler's thread is running.
  void Tick() ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    const Steady::time_point now = Steady::now();
    at_last_tick_ = ReadingAt(now);
    last_tick_ = now;
  }

  absl::Time Now() const ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    return ReadingAt(Steady::now());
  }

 private:
  using Steady = std::chrono::steady_clock;

  absl::Time ReadingAt(Steady::time_point now) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return at_last_tick_ +
           std::min(absl::FromChrono(now - last_tick_), longest_gap_);
  }

  const absl::Duration longest_gap_;
  mutable absl::Mutex mutex_;
  Steady::time_point last_tick_ ABSL_GUARDED_BY(mutex_) = Steady::now();
  absl::Time at_last_tick_ ABSL_GUARDED_BY(mutex_) = absl::UnixEpoch();
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_AWAKE_CLOCK_H_
