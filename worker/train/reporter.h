#ifndef WORKER_TRAIN_REPORTER_H_
#define WORKER_TRAIN_REPORTER_H_

#include <string>

#include "absl/status/status.h"
#include "traind/v1/job.pb.h"

namespace traind {

// An error with this payload asks for another attempt, with at most that many
// rows in a micro-batch.
inline constexpr char kMicroBatchLimit[] = "traind/micro_batch_limit";

// Takes a rank's log lines, metrics and other events, without a wait.
class Reporter {
 public:
  virtual ~Reporter() = default;

  virtual void Report(v1::JobEvent event) = 0;

  // Returns once the last checkpoint is wherever else it has to go. All ranks
  // call it, after their last step.
  virtual absl::Status AwaitCheckpointCopies() { return absl::OkStatus(); }

  void Log(const std::string& line) {
    v1::JobEvent event;
    event.set_log(line);
    Report(std::move(event));
  }
};

// Reports how far a task has come, once for each percent.
class TaskProgress {
 public:
  // `reporter` must outlive this.
  TaskProgress(Reporter& reporter, std::string task)
      : reporter_(reporter), task_(std::move(task)) {}

  void operator()(int64_t done, int64_t total) {
    const int64_t percent = 100 * done / total;
    if (std::exchange(percent_, percent) == percent) return;
    v1::JobEvent event;
    event.mutable_task_progress()->set_task(task_);
    event.mutable_task_progress()->set_done(done);
    event.mutable_task_progress()->set_total(total);
    reporter_.Report(std::move(event));
  }

 private:
  Reporter& reporter_;
  std::string task_;
  int64_t percent_ = -1;
};

}  // namespace traind

#endif  // WORKER_TRAIN_REPORTER_H_
