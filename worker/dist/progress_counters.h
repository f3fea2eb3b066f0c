// Holds the counters that a rank sends in its heartbeats, from which the
// coordinator detects a hang.
#ifndef WORKER_DIST_PROGRESS_COUNTERS_H_
#define WORKER_DIST_PROGRESS_COUNTERS_H_

#include <atomic>
#include <cstdint>

namespace traind {

struct ProgressCounters {
  std::atomic<int64_t> progress = 0;
  // Counts the collectives that the rank's device has reached.
  std::atomic<int64_t> collectives = 0;
};

inline ProgressCounters& ProcessCounters() {
  static ProgressCounters counters;
  return counters;
}

// Long-running work must call this regularly, or the rank will be taken as
// hung.
inline void NoteProgress() { ++ProcessCounters().progress; }

}  // namespace traind

#endif  // WORKER_DIST_PROGRESS_COUNTERS_H_
