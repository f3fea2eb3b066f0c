#include "worker/train/replay_share.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace traind {
namespace {

constexpr double kSteepestFall = 0.7;
constexpr double kSteepestRise = 2;
constexpr double kGain = 0.6;
// The trend is taken over this share of the job.
constexpr double kTrendSpan = 0.3;

// Returns how much replay is worth at a point of the job from 0 to 1, for what
// it costs the new data there. The form is fitted to runs with random shares.
// It is flat towards the end, where no time is left to repair too low a share.
double WorthOfReplay(double progress) {
  return std::pow(0.15 + std::min(progress, 0.65), -0.65);
}

// Forgetting is about inversely proportional to the share. A `gain` below 1
// goes only part of the way, which keeps the delay from making it swing.
double Corrected(const v1::ReplaySpec& replay, double share, double forgetting,
                 double aim, double gain) {
  const double factor = std::clamp(
      std::pow(std::max(forgetting, 0.0) / std::max(aim, 1e-9), gain),
      kSteepestFall, kSteepestRise);
  return std::clamp(share * factor, replay.min_fraction(),
                    replay.max_fraction());
}

}  // namespace

double ShareToHoldBudget(const v1::ReplaySpec& replay, double share,
                         double forgetting) {
  // The loss wanders, and follows the share late.
  return Corrected(replay, share, forgetting, 0.9 * replay.max_forgetting(),
                   kGain);
}

void ExtendCurve(int64_t step, double forgetting, int64_t total_steps,
                 v1::ForgettingCurve& curve) {
  auto& points = *curve.mutable_points();
  v1::ForgettingCurve::Point& point = *points.Add();
  point.set_step(step);
  point.set_forgetting(forgetting);
  while (points.size() > 2 &&
         step - points[0].step() > kTrendSpan * total_steps)
    points.erase(points.begin());
}

double ExpectedForgetting(const v1::ForgettingCurve& curve,
                          int64_t total_steps) {
  const auto& points = curve.points();
  const auto& first = *points.begin();
  const auto& last = *points.rbegin();
  const double left = 1 - 1.0 * last.step() / total_steps;
  if (points.size() < 2 || first.forgetting() <= 0 || last.forgetting() <= 0)
    return last.forgetting();
  const double spans = left * total_steps / (last.step() - first.step());
  // Trends flatten, and a short one is mostly noise.
  const double growth =
      std::pow(last.forgetting() / first.forgetting(), 0.8 * spans);
  return last.forgetting() * std::clamp(growth, 1 / (1 + 3 * left), 1 + left);
}

double ShareToEndWithinBudget(const v1::ReplaySpec& replay, double share,
                              const v1::ForgettingCurve& curve,
                              int64_t total_steps) {
  const auto& points = curve.points();
  const double now = 1.0 * points.rbegin()->step() / total_steps;
  const double before =
      points.size() < 2 ? 0
                        : 1.0 * points[points.size() - 2].step() / total_steps;
  // An early evaluation says little about the end, and so does one of many.
  const double gain = std::min(kGain, (now - before) * (2 + 9 * now));
  // The loss may wander by a hundredth, however small the budget is.
  const double budget = replay.max_forgetting();
  const double aim = budget - std::clamp(0.01, 0.1 * budget, 0.25 * budget);
  return Corrected(replay, share * WorthOfReplay(now) / WorthOfReplay(before),
                   ExpectedForgetting(curve, total_steps), aim, gain);
}

ShareDecision DecideShare(const v1::JobSpec& spec, double share, int64_t step,
                          int64_t total_steps, v1::Manifest& manifest) {
  const double forgetting = manifest.summary().forgetting();
  if (!manifest.has_forgetting_curve() || spec.eval().has_early_stopping() ||
      spec.eval().keep_best()) {
    return {ShareToHoldBudget(spec.replay(), share, forgetting), forgetting,
            forgetting, /*to_the_end=*/false};
  }
  v1::ForgettingCurve& curve = *manifest.mutable_forgetting_curve();
  ExtendCurve(step, forgetting, total_steps, curve);
  return {ShareToEndWithinBudget(spec.replay(), share, curve, total_steps),
          forgetting, ExpectedForgetting(curve, total_steps),
          /*to_the_end=*/true};
}

std::string ShareDecision::Describe(const v1::ReplaySpec& replay, double before,
                                    double after, int64_t position) const {
  const bool at_limit = after == before && expected > replay.max_forgetting() &&
                        std::abs(after - replay.max_fraction()) < 1e-8;
  return absl::StrCat(at_limit ? "Warning: forgetting is " : "Forgetting is ",
                      FormatShare(forgetting), " against a budget of ",
                      FormatShare(replay.max_forgetting()),
                      to_the_end ? " for the end" : "",
                      "; the replay share is ", FormatShare(after),
                      at_limit ? ", which is replay.max_fraction"
                               : absl::StrCat(" from sample ", position));
}

}  // namespace traind
