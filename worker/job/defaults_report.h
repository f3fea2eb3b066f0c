// Tells the user which defaults a job chose, and if it has too few steps. The
// job must have its data.
#ifndef WORKER_JOB_DEFAULTS_REPORT_H_
#define WORKER_JOB_DEFAULTS_REPORT_H_

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "worker/job/job.h"

namespace traind {

// Returns a line for each chosen key, with its value and the reason.
std::vector<std::string> DescribeChosen(const Job& job);

// Returns an object that maps each chosen key to its `value` and `reason`.
nlohmann::ordered_json ChosenAsJson(const Job& job);

// Returns a warning that names the keys to change, if `steps` are very few.
std::optional<std::string> WarnOfFewSteps(const Job& job, int64_t steps);
// Counts the steps itself, which is quick also for a large job.
std::optional<std::string> WarnOfFewSteps(const Job& job);

}  // namespace traind

#endif  // WORKER_JOB_DEFAULTS_REPORT_H_
