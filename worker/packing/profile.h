// Chooses the `auto` packing ratio by simulation. docs/packing.md describes the
// procedure.
#ifndef WORKER_PACKING_PROFILE_H_
#define WORKER_PACKING_PROFILE_H_

#include <optional>
#include <vector>

#include "worker/packing/planner.h"

namespace traind {

struct ProfileEntry {
  double ratio;
  // Is the fraction of the steps' rows that stayed unfilled.
  double padding;
  // Is the fraction of the tokens read that were still waiting for a step at
  // the end.
  double waste;
};

struct Profile {
  // Lists the candidate ratios for which a step could run, in ascending order.
  std::vector<ProfileEntry> entries;
  // Is the chosen ratio: the last candidate before the first one with any
  // waste.
  double ratio = 1;
};

struct ProfileOptions {
  int row_length;
  // Counts the rows of all ranks together.
  int rows_per_step;
  // Is the largest ratio to try. The default is `row_length` divided by the
  // mean length of an example.
  std::optional<double> max_ratio;
  int rank = 0;
  int ranks = 1;
};

// Profiles one rank's strided slice of a finite stream, using that rank's share
// of each step's rows.
Profile ProfilePacking(const Lengths& lengths, const ProfileOptions& options);

}  // namespace traind

#endif  // WORKER_PACKING_PROFILE_H_
