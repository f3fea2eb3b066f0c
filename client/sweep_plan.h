// Turns the command line of `trainctl sweep` into the jobs to submit.
#ifndef CLIENT_SWEEP_PLAN_H_
#define CLIENT_SWEEP_PLAN_H_

#include <set>
#include <string>
#include <vector>

#include "client/commands.h"
#include "client/sweep/grid.h"

namespace traind {

struct PlannedJob {
  GridPoint point;
  // Lists the values of --set, and then those of the point.
  std::vector<std::string> overrides;
  std::set<std::string> server_keys;
  // Has no output folder yet.
  v1::SubmitJobRequest request;
};

struct SweepPlan {
  // Is the name of the spec without the grid.
  std::string name;
  // Is `sweep-ID`. The same command on the same data always gets the same one.
  std::string tag;
  std::vector<PlannedJob> jobs;
};

// Loads and checks the spec of every point, and prints any warning about the
// ranking.
absl::StatusOr<SweepPlan> PlanSweep(const Invocation& invocation);

// Does for each job what `trainctl validate` does. That also leaves the
// tokenised data in this user's cache.
absl::Status CheckModelsAndData(const Invocation& invocation,
                                const SweepPlan& plan);

}  // namespace traind

#endif  // CLIENT_SWEEP_PLAN_H_
