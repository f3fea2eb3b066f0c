#ifndef WORKER_TRAIN_REPORTER_H_
#define WORKER_TRAIN_REPORTER_H_

#include <string>

#include "traind/v1/job.pb.h"

namespace traind {

// An error with this payload asks for another attempt, with at most that many
// rows in a micro-batch.
inline constexpr char kMicroBatchLimit[] = "traind/micro_batch_limit";

// Takes a rank's log lines, metrics and other events. Its calls return at once.
class Reporter {
 public:
  virtual ~Reporter() = default;

  virtual void Report(v1::JobEvent event) = 0;

  void Log(const std::string& line) {
    v1::JobEvent event;
    event.set_log(line);
    Report(std::move(event));
  }
};

}  // namespace traind

#endif  // WORKER_TRAIN_REPORTER_H_
