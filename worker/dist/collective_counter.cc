#include "worker/dist/collective_counter.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <utility>

#include "absl/time/time.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(20);

}  // namespace

CollectiveCounter::CollectiveCounter(c10::Device device) : device_(device) {
  if (device.is_cpu()) return;
  watcher_ = std::jthread([this] {
    try {
      Watch();
    } catch (const c10::Error&) {
      // The device has failed. The training thread's next call reports that.
      return;
    }
  });
}

CollectiveCounter::~CollectiveCounter() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void CollectiveCounter::Enter() {
  if (device_.is_cpu()) {
    ++ProcessCounters().collectives;
    return;
  }
  c10::Event event(device_.type());
  event.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  const absl::MutexLock lock(mutex_);
  events_.push_back(std::move(event));
}

std::optional<c10::Event> CollectiveCounter::TakeEvent() {
  const absl::MutexLock lock(
      mutex_, absl::Condition(this, &CollectiveCounter::HasEventOrIsStopping));
  if (stopping_) return std::nullopt;
  c10::Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

void CollectiveCounter::Watch() {
  // A new thread starts on GPU 0, where CUDA would make a second context.
  const c10::DeviceGuard guard(device_);
  while (const std::optional<c10::Event> event = TakeEvent()) {
    // The query runs without the lock, because a stuck driver may block it.
    while (!event->query()) {
      const absl::MutexLock lock(mutex_);
      if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kPollInterval))
        return;
    }
    ++ProcessCounters().collectives;
  }
}

}  // namespace traind
