#ifndef WORKER_DIST_COLLECTIVE_COUNTER_H_
#define WORKER_DIST_COLLECTIVE_COUNTER_H_

#include <c10/core/Device.h>
#include <c10/core/Event.h>

#include <deque>
#include <optional>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace traind {

// Counts in ProgressCounters the collectives that this rank's device has
// reached. The coordinator compares the ranks' counts to name the one that
// hangs.
//
// With a GPU, the host runs ahead of the device, so counting calls on the host
// would not help. Nor would counting finished collectives, because one that a
// rank has not reached finishes on no rank. So an event is recorded on the CUDA
// stream before each collective. A separate thread polls these events, because
// a stuck driver may block whoever asks, and heartbeats must go on.
class CollectiveCounter {
 public:
  explicit CollectiveCounter(c10::Device device);
  ~CollectiveCounter();

  // Must be called before each collective is queued. It throws LibTorch's
  // exceptions.
  void Enter();

 private:
  void Watch();
  // Waits for an event and removes it from the queue. Returns nothing once the
  // counter is being destroyed.
  std::optional<c10::Event> TakeEvent();
  bool HasEventOrIsStopping() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !events_.empty() || stopping_;
  }

  const c10::Device device_;
  absl::Mutex mutex_;
  std::deque<c10::Event> events_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // The thread comes last, so that it is joined before the rest is destroyed.
  std::jthread watcher_;
};

}  // namespace traind

#endif  // WORKER_DIST_COLLECTIVE_COUNTER_H_
