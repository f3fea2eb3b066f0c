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

// Counts in the pulse the collectives that a rank's device has reached, by
// which the coordinator names the rank that hangs.
//
// A GPU's host runs ahead, so its own count says nothing. Nor does the count of
// finished collectives, as one that a rank has not reached finishes on none. So
// an event goes into the stream before each. A thread of its own asks for them,
// because a stuck driver may block the caller, and heartbeats must go on.
class CollectiveCounter {
 public:
  explicit CollectiveCounter(c10::Device device);
  ~CollectiveCounter();

  // Call it before queuing a collective. It throws as LibTorch does.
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
