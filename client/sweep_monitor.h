#ifndef CLIENT_SWEEP_MONITOR_H_
#define CLIENT_SWEEP_MONITOR_H_

#include <atomic>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/client.h"
#include "client/display.h"
#include "client/sweep/trial.h"

namespace traind {

// Follows the submitted jobs of a sweep, shows their progress, and stops the
// worse half. It keeps nothing that the coordinator does not know too.
class SweepMonitor {
 public:
  // With `stop_at`, the worse half stops at that share of its steps. The jobs
  // that are paused now are the monitor's to resume.
  SweepMonitor(const Client& client, std::vector<Trial> trials,
               std::optional<double> stop_at);

  // Returns once every job has ended. If `interrupted` becomes true first, it
  // pauses the jobs, and returns once their ranks are gone.
  absl::Status Follow(const std::atomic<bool>& interrupted);

  // Returns the jobs with their scores, best first.
  absl::StatusOr<std::vector<Trial>> Rank();

 private:
  absl::Status Refresh();
  absl::Status Steer();
  absl::Status PauseAll();
  absl::Status Pause(int index);
  absl::Status ReadEvaluations(Trial& trial) const;
  // Takes the answer to a change of a job, which may have ended just before.
  absl::Status Take(Trial& trial, const absl::StatusOr<v1::Job>& changed);
  void Update(Trial& trial, const v1::Job& job);
  void ShowProgress();

  const Client& client_;
  std::vector<Trial> trials_;
  const std::optional<double> stop_at_;
  bool decided_;
  // Lists the jobs that the sweep has paused. It waits for one that somebody
  // else pauses.
  std::set<int> held_;
  ProgressDisplay display_ = StandardErrorDisplay();
  std::pair<std::string, int> shown_;
};

}  // namespace traind

#endif  // CLIENT_SWEEP_MONITOR_H_
