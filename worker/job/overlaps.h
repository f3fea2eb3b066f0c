// Compares the parts of a job's data with each other, and with what earlier
// jobs trained on. docs/warnings.md gives the bounds of that work.
#ifndef WORKER_JOB_OVERLAPS_H_
#define WORKER_JOB_OVERLAPS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "worker/job/job.h"

namespace traind {

struct Overlaps {
  // Holds whole lines for the user.
  std::vector<std::string> lines;
  // Maps the name of each held-out set that has copies of trained samples to
  // their number.
  std::map<std::string, int64_t> copies;
  // Does the same for the tasks whose questions are trained on.
  std::map<std::string, int64_t> trained_questions;
};

// Finds the held-out samples and the tasks' questions that are also trained on,
// and the new sources that are an earlier job's with more at their end. A job
// calls it once.
Overlaps FindOverlaps(const Job& job);

}  // namespace traind

#endif  // WORKER_JOB_OVERLAPS_H_
