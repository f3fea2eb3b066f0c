#include "worker/packing/planner.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "worker/data/permutation.h"

namespace traind {
namespace {

// A step reads no new examples while this many steps' worth of rows are
// waiting.
constexpr int kMaxBacklogSteps = 8;

// A row that never fills up is taken first once it has waited for this many
// steps.
constexpr int kMaxWaitSteps = 16;

constexpr int kDenseWindow = 1000;
// The tail of a window packs badly, so it joins the next.
constexpr int kDenseRowsCarried = 4;

}  // namespace

std::vector<Row> Planner::NextStep() {
  if (options_.examples_per_step > 0) return NextExamples();
  const int rows = options_.rows_per_step;
  if (!options_.ratio) {
    FillDensely();
  } else {
    FillAtRatio(static_cast<int64_t>(*options_.ratio * rows));
  }
  return TakeRows(state_.waiting, rows);
}

std::vector<Item> Planner::Read(int64_t count) {
  std::vector<Item> items(std::min(count, lengths_.count - state_.position));
  for (Item& item : items) {
    item = {state_.position, lengths_.at(state_.position)};
    ++state_.position;
  }
  return items;
}

std::vector<Row> Planner::NextExamples() {
  const int64_t first = state_.position;
  // A lower replay share can move the stream's end to before the position.
  if (first >= lengths_.count) return {};
  int64_t end = first + options_.examples_per_step;
  if (lengths_.end_within_epoch) end = lengths_.end_within_epoch(first, end);
  return PackEvenly(Read(end - first), options_.row_length, options_.ranks);
}

void Planner::FillAtRatio(int64_t items_per_step) {
  const int rows = options_.rows_per_step;
  if (std::ssize(state_.waiting) < kMaxBacklogSteps * rows) {
    PackFirstFit(Read(items_per_step), options_.row_length, rows,
                 state_.waiting);
  }
  const int64_t due = state_.position - kMaxWaitSteps * items_per_step;
  std::ranges::stable_partition(state_.waiting, [&](const Row& row) {
    return std::ranges::min(row.items, {}, &Item::position).position < due;
  });
}

void Planner::FillDensely() {
  while (std::ssize(state_.waiting) < options_.rows_per_step &&
         state_.position < lengths_.count) {
    std::ranges::copy(Read(kDenseWindow), std::back_inserter(state_.loose));
    const bool last = state_.position == lengths_.count;
    std::vector<Row> rows = PackDensely(
        state_.loose, options_.row_length,
        last ? 0 : int64_t{kDenseRowsCarried} * options_.row_length);
    // The rows are shuffled, because PackDensely puts the long examples first.
    const uint64_t key = CombineKeys(options_.seed, state_.position);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      state_.waiting.push_back(std::move(rows[Permute(i, rows.size(), key)]));
    }
  }
}

std::vector<std::vector<Row>> SharesOfRanks(
    std::vector<Row> rows, int ranks,
    const std::function<double(int length)>& work) {
  std::vector<std::pair<double, Row*>> weighed;
  for (Row& row : rows) {
    double sum = 0;
    for (const Item& item : row.items) sum += work(item.length);
    weighed.emplace_back(sum, &row);
  }
  // Each row, costliest first, goes to the rank with the least load so far.
  std::ranges::stable_sort(weighed, std::greater(),
                           [](const auto& row) { return row.first; });
  std::vector<double> loads(ranks);
  std::vector<std::vector<Row>> shares(ranks);
  for (const auto& [sum, row] : weighed) {
    const auto least = std::ranges::min_element(loads);
    *least += sum;
    shares[least - loads.begin()].push_back(std::move(*row));
  }
  return shares;
}

PlanTotals DryRun(Planner planner, int64_t max_tokens) {
  PlanTotals totals;
  while (totals.tokens < max_tokens) {
    const std::vector<Row> rows = planner.NextStep();
    if (rows.empty()) break;
    ++totals.steps;
    totals.rows += rows.size();
    totals.tokens += CountTokens(rows);
  }
  return totals;
}

}  // namespace traind
