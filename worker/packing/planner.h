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

// The lengths of a stream of examples.
struct Lengths {
  std::function<int(int64_t position)> at;
  int64_t count = kEndless;
};

struct PlanOptions {
  int row_length;
  int rows_per_step;
  // Examples read for each row; none means dense packing.
  std::optional<double> ratio;
  // Shuffles the rows of dense packing.
  uint64_t seed = 0;
};

// All that a Planner remembers. It names no rank.
struct PlannerState {
  // Examples read so far.
  int64_t position = 0;
  // Read, but not yet in a step: packed, and (when dense) not packed yet.
  std::vector<Row> waiting;
  std::vector<Item> loose;
};

// Decides each step's rows, for all ranks together. Every rank runs its own and
// gets the same plan. Each example of the stream is in exactly one step.
class Planner {
 public:
  Planner(Lengths lengths, PlanOptions options, PlannerState state = {})
      : lengths_(std::move(lengths)),
        options_(options),
        state_(std::move(state)) {}

  // At most `rows_per_step` rows; none once the stream is used up.
  std::vector<Row> NextStep();

  const PlannerState& state() const { return state_; }

 private:
  std::vector<Item> Read(int64_t count);
  void FillAtRatio(int64_t items_per_step);
  void FillDensely();

  Lengths lengths_;
  PlanOptions options_;
  PlannerState state_;
};

// The rows of a step that fall to a rank, possibly none. They are dealt so that
// the ranks' work is even; `work` gives that of an example, from its length.
std::vector<Row> ShareOfRank(std::vector<Row> rows, int rank, int ranks,
                             const std::function<double(int length)>& work);

struct PlanTotals {
  int64_t steps = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
};

// Plans up to the stream's end, or the step that reaches `max_tokens`.
PlanTotals DryRun(Planner planner, int64_t max_tokens = kEndless);

}  // namespace traind

#endif  // WORKER_PACKING_PLANNER_H_
