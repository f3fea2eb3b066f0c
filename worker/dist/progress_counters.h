// The signs of life that a rank's heartbeats carry.
#ifndef WORKER_DIST_PROGRESS_COUNTERS_H_
#define WORKER_DIST_PROGRESS_COUNTERS_H_

#include <atomic>
#include <cstdint>

namespace traind {

struct ProgressCounters {
  std::atomic<int64_t> progress = 0;
  // That the rank's device has reached.
  std::atomic<int64_t> collectives = 0;
};

inline ProgressCounters& ProcessCounters() {
  static ProgressCounters counters;
  return counters;
}

// Work that may be long calls it between its parts, or it would count as hung.
inline void NoteProgress() { ++ProcessCounters().progress; }

}  // namespace traind

#endif  // WORKER_DIST_PROGRESS_COUNTERS_H_
