// Finds the `auto` ratio by simulation; docs/packing.md has the procedure.
#ifndef WORKER_PACKING_PROFILE_H_
#define WORKER_PACKING_PROFILE_H_

#include <optional>
#include <vector>

#include "worker/packing/planner.h"

namespace traind {

struct ProfileEntry {
  double ratio;
  // The unfilled share of the steps' rows.
  double padding;
  // The share of the tokens read that was still waiting at the end.
  double waste;
};

struct Profile {
  // The candidates for which a step could run, in rising order.
  std::vector<ProfileEntry> entries;
  // The last candidate before the first that wastes anything.
  double ratio = 1;
};

struct ProfileOptions {
  int row_length;
  // Of all ranks together.
  int rows_per_step;
  // Default: the row's length over the mean length.
  std::optional<double> max_ratio;
  int rank = 0;
  int ranks = 1;
};

// Profiles one rank's strided slice of a finite stream, with its share of rows.
Profile ProfilePacking(const Lengths& lengths, const ProfileOptions& options);

}  // namespace traind

#endif  // WORKER_PACKING_PROFILE_H_
