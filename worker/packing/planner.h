#ifndef WORKER_PACKING_PLANNER_H_
#define WORKER_PACKING_PLANNER_H_

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "worker/packing/rows.h"

namespace traind {

inline constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

// Gives the length in tokens of each example of a data stream, by its position.
struct Lengths {
  std::function<int(int64_t position)> at;
  int64_t count = kEndless;
  // Is set if no step may cross the end of an epoch. Of the positions from
  // `first` up to `end`, it returns the end of those in the epoch of `first`.
  // Only a step that counts examples heeds it.
  std::function<int64_t(int64_t first, int64_t end)> end_within_epoch;
};

struct PlanOptions {
  int row_length;
  int rows_per_step;
  // Is the packing ratio: the number of examples to read for each row. If it is
  // unset, rows are packed densely.
  std::optional<double> ratio;
  // Seeds the shuffling of rows in dense packing.
  uint64_t seed = 0;
  // If this is above 0, each step is the next so many examples, in rows that
  // `ranks` ranks can share. The three options above are then not used.
  int examples_per_step = 0;
  int ranks = 1;
};

// Holds everything that a Planner needs to resume. It does not depend on the
// number of ranks.
struct PlannerState {
  // Counts the examples read so far.
  int64_t position = 0;
  // These hold the examples that have been read but are not in a step yet.
  // `waiting` has the packed rows. `loose` has the examples that dense packing
  // has not yet put in a row.
  std::vector<Row> waiting;
  std::vector<Item> loose;
};

// Decides each step's rows, for all ranks together. Every rank runs its own
// Planner and gets the same plan. Each example of the stream appears in exactly
// one step.
class Planner {
 public:
  Planner(Lengths lengths, PlanOptions options, PlannerState state = {})
      : lengths_(std::move(lengths)),
        options_(options),
        state_(std::move(state)) {}

  // Returns the rows of the next step, and none once the stream is exhausted.
  std::vector<Row> NextStep();

  const PlannerState& state() const { return state_; }

 private:
  std::vector<Item> Read(int64_t count);
  std::vector<Row> NextExamples();
  void FillAtRatio(int64_t items_per_step);
  void FillDensely();

  Lengths lengths_;
  PlanOptions options_;
  PlannerState state_;
};

// Returns the rows of a step that each rank trains on, which may be none. Rows
// are assigned so as to balance the ranks' load. `work` estimates the cost of
// an example from its length.
std::vector<std::vector<Row>> SharesOfRanks(
    std::vector<Row> rows, int ranks,
    const std::function<double(int length)>& work);

struct PlanTotals {
  int64_t steps = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
};

// Runs the planner to the end of the stream, or through the step that reaches
// `max_tokens`, and returns the totals.
PlanTotals DryRun(Planner planner, int64_t max_tokens = kEndless);

}  // namespace traind

#endif  // WORKER_PACKING_PLANNER_H_
