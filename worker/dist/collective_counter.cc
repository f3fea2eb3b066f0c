#include "worker/dist/collective_counter.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <utility>

#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

constexpr std::chrono::milliseconds kPollInterval(20);

}  // namespace

CollectiveCounter::CollectiveCounter(c10::Device device) : device_(device) {
  if (device.is_cpu()) return;
  watcher_ = std::jthread([this](const std::stop_token& stop) {
    try {
      Watch(stop);
    } catch (const c10::Error&) {
      // The device has failed. The training thread's next call reports that.
      return;
    }
  });
}

void CollectiveCounter::Enter() {
  if (device_.is_cpu()) {
    ++ProcessCounters().collectives;
    return;
  }
  c10::Event event(device_.type());
  event.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  const std::lock_guard lock(mutex_);
  events_.push_back(std::move(event));
  entered_.notify_one();
}

void CollectiveCounter::Watch(const std::stop_token& stop) {
  // A new thread starts on GPU 0, where CUDA would make a second context.
  const c10::DeviceGuard guard(device_);
  while (true) {
    std::unique_lock lock(mutex_);
    if (!entered_.wait(lock, stop, [&] { return !events_.empty(); })) return;
    const c10::Event event = std::move(events_.front());
    events_.pop_front();
    lock.unlock();
    while (!event.query()) {
      if (stop.stop_requested()) return;
      std::this_thread::sleep_for(kPollInterval);
    }
    ++ProcessCounters().collectives;
  }
}

}  // namespace traind
