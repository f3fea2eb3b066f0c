#ifndef COMMON_BASE_BYTE_PROGRESS_H_
#define COMMON_BASE_BYTE_PROGRESS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/text.h"

namespace traind {

// Tells the user every few seconds how much of a file has been worked through.
// This class is thread-safe.
class ByteProgress {
 public:
  using Notify = std::function<void(const std::string&)>;

  ByteProgress(std::string task, int64_t total, Notify notify)
      : task_(std::move(task)), total_(total), notify_(std::move(notify)) {}

  // A negative count takes back bytes that have to be sent again.
  void Add(int64_t bytes) {
    const absl::MutexLock lock(mutex_);
    done_ += bytes;
    const absl::Time now = absl::Now();
    if (now - shown_ < absl::Seconds(5)) return;
    shown_ = now;
    notify_(absl::StrCat(
        task_, ": ", FormatBytes(done_), " of ", FormatBytes(total_), ", ",
        FormatBytes(done_ / absl::ToDoubleSeconds(now - start_)), "/s"));
  }

 private:
  const std::string task_;
  const int64_t total_;
  const Notify notify_;
  const absl::Time start_ = absl::Now();
  absl::Mutex mutex_;
  int64_t done_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time shown_ ABSL_GUARDED_BY(mutex_) = start_;
};

}  // namespace traind

#endif  // COMMON_BASE_BYTE_PROGRESS_H_
