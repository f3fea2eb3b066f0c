#ifndef SERVER_SCHEDULER_WAIT_REASONS_H_
#define SERVER_SCHEDULER_WAIT_REASONS_H_

#include <map>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/scheduler/policy.h"
#include "server/scheduler/queue.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Says why a queued job waits. It keeps the outcome of the scheduler's latest
// round under a lock of its own, so that a reader never waits for a disk. It is
// thread-safe.
class WaitReasons {
 public:
  // The policy must outlive this object.
  WaitReasons(int slots, const Policy& policy)
      : slots_(slots), policy_(policy) {}

  // `in_use` counts the slots of all ranks that have yet to exit.
  void Publish(Queue::Choice choice, SlotsByUser in_use, absl::Time now)
      ABSL_LOCKS_EXCLUDED(mutex_);
  std::string Explain(const v1::Job& job) const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // Returns the slots that the job's owner is using.
  int UsedBy(const v1::Job& job) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  std::string ExplainLimit(const v1::Job& job) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  std::string ExplainOrder(const v1::Job& job) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const int slots_;
  const Policy& policy_;
  mutable absl::Mutex mutex_;
  // Maps each job that is chosen and has no ranks to the time until its start.
  std::map<std::string, absl::Duration> chosen_ ABSL_GUARDED_BY(mutex_);
  std::optional<Queue::Entry> next_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Queue::Entry> limited_ ABSL_GUARDED_BY(mutex_);
  SlotsByUser in_use_ ABSL_GUARDED_BY(mutex_);
  int free_ ABSL_GUARDED_BY(mutex_) = slots_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_WAIT_REASONS_H_
