#include "worker/job/epochs.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace traind {
namespace {

int64_t CountNew(const Dataset& dataset, int64_t length) {
  const std::vector<int64_t> draws = dataset.CountDraws(length);
  return std::reduce(draws.begin(),
                     draws.begin() + std::ssize(dataset.new_sources()));
}

}  // namespace

int64_t NewSamplesInAnEpoch(const Dataset& dataset) {
  int64_t samples = 0;
  for (const Source& source : dataset.new_sources()) samples += source.size();
  return samples;
}

int64_t EndWithinEpoch(const Dataset& dataset, int64_t first, int64_t end) {
  const int64_t size = NewSamplesInAnEpoch(dataset);
  // A replayed sample belongs to the epoch of the new one before it.
  const int64_t epoch =
      std::max<int64_t>(1, (CountNew(dataset, first + 1) + size - 1) / size);
  return CountNew(dataset, end) <= epoch * size ? end
                                                : dataset.LengthOfEpochs(epoch);
}

int64_t LengthOfSplitEpochs(const Dataset& dataset, double epochs,
                            int64_t examples_per_step) {
  const double whole = std::floor(epochs);
  const int64_t start = whole > 0 ? dataset.LengthOfEpochs(whole) : 0;
  if (whole == epochs) return start;
  const int64_t length = dataset.LengthOfEpochs(whole + 1) - start;
  const int64_t steps = (length + examples_per_step - 1) / examples_per_step;
  const int64_t taken = std::ceil(epochs * steps) - whole * steps;
  return start + std::min(length, taken * examples_per_step);
}

}  // namespace traind
