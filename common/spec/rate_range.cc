#include "common/spec/rate_range.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/spec/choices.h"
#include "common/spec/optimizer_spec.h"

namespace traind {
namespace {

// Gives each end of a family's range as a multiple of Adam's.
constexpr struct {
  std::string_view family;
  double low, high;
} kFactors[] = {{"lion", 0.1, 0.5},
                {"adagrad", 1, 20},
                {"lamb", 1, 50},
                {"sgd", 1, 2000},
                {"lars", 10, 20000}};

// Writes a rate as people do, such as 2e-4.
std::string Spell(double rate) {
  if (rate >= 0.01 && rate < 10) return absl::StrFormat("%.3g", rate);
  const std::string text =
      absl::StrReplaceAll(absl::StrFormat("%.2e", rate),
                          {{"e+0", "e"}, {"e-0", "e-"}, {"e+", "e"}});
  return absl::StrReplaceAll(text, {{".00e", "e"}, {"0e", "e"}});
}

}  // namespace

RateRange PlausibleRates(const v1::JobSpec& spec, int64_t hidden_size) {
  // Adam's rate must fall as the model grows wider.
  const double by_width = 2.0 / std::max<int64_t>(1, hidden_size);
  RateRange range{1e-7, std::max(3e-4, by_width)};
  if (spec.model().has_lora()) {
    range = {2e-6, std::max(5e-3, by_width)};
  } else if (spec.model().has_config()) {
    range = {5e-6, std::max(1e-2, by_width)};
  }
  if (LearnsPreferences(ObjectiveOf(spec))) range.low /= 10;
  const std::string family =
      OptimizerType::Of(spec.trainer().optimizer().type()).family;
  for (const auto& factors : kFactors) {
    if (factors.family == family)
      range = {range.low * factors.low, range.high * factors.high};
  }
  return range;
}

std::optional<std::string> WarnOfRate(const v1::JobSpec& spec,
                                      int64_t hidden_size) {
  const RateRange range = PlausibleRates(spec, hidden_size);
  // The ends are rounded products.
  const auto is_plausible = [&](double rate) {
    return rate >= 0.999 * range.low && rate <= 1.001 * range.high;
  };
  const double rate = spec.trainer().learning_rate();
  if (is_plausible(rate)) return std::nullopt;
  std::string line = absl::StrFormat(
      "Warning: trainer.learning_rate is %s, which is too %s for %s on %s, "
      "where rates lie between %s and %s; the model will probably %s",
      Spell(rate), rate > range.high ? "high" : "low",
      spec.trainer().optimizer().type(),
      spec.model().has_lora()     ? "a LoRA adapter"
      : spec.model().has_config() ? "fresh weights"
                                  : "all weights of this model",
      Spell(range.low), Spell(range.high),
      rate > range.high ? "be ruined" : "learn nothing");
  if (rate < 10) return line;
  const double meant = rate / std::pow(100, std::floor(std::log10(rate)));
  if (is_plausible(meant))
    absl::StrAppend(&line, ". Did you mean ", Spell(meant), "?");
  return line;
}

}  // namespace traind
