#include "worker/packing/profile.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace traind {
namespace {

constexpr int kCandidates = 20;
constexpr int kStepsAtLargestRatio = 100;
constexpr int64_t kExamplesForMean = 100000;

// The mean comes from the start of the whole stream, not from a rank's slice,
// so that all ranks try the same ratios.
double MeanLength(const Lengths& lengths) {
  const int64_t count = std::min(lengths.count, kExamplesForMean);
  double tokens = 0;
  for (int64_t i = 0; i < count; ++i) tokens += lengths.at(i);
  return tokens / count;
}

int64_t ExamplesPerStep(double ratio, int rows) {
  return static_cast<int64_t>(ratio * rows);
}

std::vector<double> CandidateRatios(double max_ratio, int rows) {
  std::vector<double> ratios = {1};
  for (int k = 1; k < kCandidates; ++k) {
    const double exact = 1 + k * (max_ratio - 1) / (kCandidates - 1);
    const double ratio = std::nearbyint(10 * exact) / 10;
    if (ExamplesPerStep(ratio, rows) > ExamplesPerStep(ratios.back(), rows)) {
      ratios.push_back(ratio);
    }
  }
  return ratios;
}

std::optional<ProfileEntry> Simulate(std::span<const Item> sample, double ratio,
                                     int row_length, int rows) {
  std::vector<Row> waiting;
  double steps = 0;
  double emitted = 0;
  while (std::ssize(sample) >= rows) {
    const auto chunk = sample.first(
        std::min<size_t>(ExamplesPerStep(ratio, rows), sample.size()));
    sample = sample.subspan(chunk.size());
    PackFirstFit({chunk.begin(), chunk.end()}, row_length, rows, waiting);
    emitted += CountTokens(TakeRows(waiting, rows));
    ++steps;
  }
  if (steps == 0) return std::nullopt;
  return ProfileEntry{.ratio = ratio,
                      .padding = 1 - emitted / (steps * rows * row_length),
                      .waste = 1 - emitted / (emitted + CountTokens(waiting))};
}

}  // namespace

Profile ProfilePacking(const Lengths& lengths, const ProfileOptions& options) {
  const int rows = (options.rows_per_step + options.ranks - 1 - options.rank) /
                   options.ranks;
  const std::vector<double> ratios = CandidateRatios(
      options.max_ratio ? *options.max_ratio
                        : options.row_length / MeanLength(lengths),
      rows);
  const int64_t wanted =
      kStepsAtLargestRatio * ExamplesPerStep(ratios.back(), rows);
  std::vector<Item> sample;
  for (int64_t position = options.rank;
       position < lengths.count && std::ssize(sample) < wanted;
       position += options.ranks) {
    sample.push_back({position, lengths.at(position)});
  }

  Profile profile;
  bool wasted = false;
  for (const double ratio : ratios) {
    const auto entry = Simulate(sample, ratio, options.row_length, rows);
    if (!entry) break;
    profile.entries.push_back(*entry);
    wasted = wasted || entry->waste > 0;
    if (!wasted) profile.ratio = ratio;
  }
  return profile;
}

}  // namespace traind
