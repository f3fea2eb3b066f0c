#include "common/spec/size_limits.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "absl/strings/str_format.h"
#include "common/spec/checker.h"

namespace traind {
namespace {

constexpr int64_t kMostSteps = 1'000'000'000;
constexpr int64_t kMostTokens = 100'000'000'000'000;
// Every rank holds the plan of a whole step in memory.
constexpr int64_t kMostExamplesInAStep = 1 << 20;
// What a row cannot hold waits, and packing slows with the square of it.
constexpr double kMostOverfill = 100;

absl::Status CheckLength(std::string_view key, int64_t value, int64_t saved,
                         int64_t most) {
  if (value <= std::max(saved, most)) return absl::OkStatus();
  return BadSpec(key, ": must be from 1 to ", most, ", not ", value);
}

double ExamplesInAStep(const v1::JobSpec& spec, double ratio) {
  return std::floor(std::max(1, spec.trainer().batch_size()) * ratio);
}

absl::Status CheckExamples(const v1::JobSpec& spec, double ratio) {
  if (ExamplesInAStep(spec, ratio) <= kMostExamplesInAStep)
    return absl::OkStatus();
  return BadSpec(
      "trainer.batch_size: its product with data.packing_ratio, the examples "
      "in a step, must be at most ",
      kMostExamplesInAStep, ", not ", spec.trainer().batch_size(), " x ",
      ExactNumber(ratio));
}

}  // namespace

absl::Status CheckSizeLimits(const v1::JobSpec& spec,
                             const v1::JobSpec& saved) {
  RETURN_IF_ERROR(CheckLength("trainer.train_steps",
                              spec.trainer().train_steps(),
                              saved.trainer().train_steps(), kMostSteps));
  RETURN_IF_ERROR(CheckLength("trainer.train_tokens",
                              spec.trainer().train_tokens(),
                              saved.trainer().train_tokens(), kMostTokens));
  // A job that resumes can change neither of the two factors.
  if (saved.has_trainer()) return absl::OkStatus();
  return CheckExamples(spec, spec.data().packing_ratio().number_value());
}

absl::Status CheckStepSize(const v1::JobSpec& spec, double examples_in_a_row) {
  if (spec.trainer().has_examples_per_step()) return absl::OkStatus();
  const v1::DataSpec& data = spec.data();
  const double fitting = std::max(1.0, examples_in_a_row);
  const double most = std::floor(kMostOverfill * fitting);
  if (!data.packing_ratio().has_number_value()) {
    return CheckExamples(
        spec, data.has_max_packing_ratio()
                  ? std::min(std::ceil(fitting), data.max_packing_ratio())
                  : std::ceil(fitting));
  }
  const double ratio = data.packing_ratio().number_value();
  if (ratio <= most) return CheckExamples(spec, ratio);
  return BadSpec(
      "data.packing_ratio: must be from 1 to ", ExactNumber(most), ", not ",
      ExactNumber(ratio),
      absl::StrFormat(", as a row holds about %.1f examples of this data",
                      fitting));
}

}  // namespace traind
