#ifndef SERVER_SCHEDULER_OUTCOME_H_
#define SERVER_SCHEDULER_OUTCOME_H_

#include <optional>
#include <vector>

#include "common/process.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// Collects how an attempt's ranks ended, and finds the cause of a failure. One
// rank's fault makes the others fail too, and their news may come first.
class Outcome {
 public:
  explicit Outcome(int ranks) : running_(ranks), reported_(ranks) {}

  void RecordFailure(int rank, const v1::Failure& failure);
  void RecordExit(int rank, ExitStatus exit);
  void RecordSummary(const v1::Summary& summary) { summary_ = summary; }
  // Later exits are the coordinator's doing, and explain nothing.
  void RecordKill() { killed_ = true; }

  bool all_exited() const { return running_ == 0; }
  // The first real cause; else a rank's loss of its peer; else nothing.
  const std::optional<v1::Failure>& failure() const { return failure_; }
  // Present once rank 0 has written the model.
  const std::optional<v1::Summary>& summary() const { return summary_; }

 private:
  void Consider(v1::Failure failure);

  int running_;
  std::vector<bool> reported_;
  bool killed_ = false;
  std::optional<v1::Failure> failure_;
  std::optional<v1::Summary> summary_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_OUTCOME_H_
