// Times the planning of ten million lengths with `packing_ratio: dense`.

#include <algorithm>
#include <iostream>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "worker/packing/planner.h"

namespace traind {
namespace {

constexpr int64_t kExamples = 10'000'000;

// Lengths are log-normal, and multiples of `grain`.
void Measure(int row_length, double median, int grain) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> spread(0, 0.7);
  std::vector<int> lengths(kExamples);
  for (int& length : lengths) {
    length = std::clamp<int>(median * spread(random) / grain, 1,
                             row_length / grain) *
             grain;
  }
  const absl::Time start = absl::Now();
  const PlanTotals plan = DryRun(Planner(
      {[&](int64_t i) { return lengths[i]; }, kExamples}, {row_length, 32}));
  std::cout << absl::StrFormat(
      "dense, rows of %5d, median %4.0f, multiples of %d: %5.1f s, %.4f times "
      "the least rows\n",
      row_length, median, grain, absl::ToDoubleSeconds(absl::Now() - start),
      1.0 * plan.rows * row_length / plan.tokens);
}

}  // namespace
}  // namespace traind

int main() {
  traind::Measure(512, 150, 1);
  traind::Measure(2048, 150, 1);
  traind::Measure(4096, 1000, 1);
  traind::Measure(32768, 1000, 1);
  // No row can be filled exactly.
  traind::Measure(2047, 150, 2);
}
