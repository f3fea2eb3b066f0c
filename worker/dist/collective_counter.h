#ifndef WORKER_DIST_COLLECTIVE_COUNTER_H_
#define WORKER_DIST_COLLECTIVE_COUNTER_H_

#include <c10/core/Device.h>
#include <c10/core/Event.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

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

  // Call it before queuing a collective. It throws as LibTorch does.
  void Enter();

 private:
  void Watch(const std::stop_token& stop);

  const c10::Device device_;
  std::mutex mutex_;
  std::condition_variable_any entered_;
  std::deque<c10::Event> events_;
  std::jthread watcher_;
};

}  // namespace traind

#endif  // WORKER_DIST_COLLECTIVE_COUNTER_H_
