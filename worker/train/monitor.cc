#include "worker/train/monitor.h"

#include <algorithm>
#include <cmath>
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

// Of the budget: the loss wanders, and follows the share late.
constexpr double kAim = 0.9;
// Forgetting is about inversely proportional to the share. Going only part of
// the way at each evaluation keeps the delay from making it swing.
constexpr double kGain = 0.6;
constexpr double kSteepestFall = 0.7;
constexpr double kSteepestRise = 2;

// JSON has no infinity.
double Perplexity(double loss) { return std::exp(std::min(loss, 700.0)); }

double MonitoredLoss(const Scores& scores, const std::string& name) {
  const bool all_replayed = std::ranges::all_of(scores, &SetScore::replayed);
  double sum = 0;
  int count = 0;
  for (const SetScore& score : scores) {
    if (name.empty() ? score.replayed != all_replayed : score.name != name)
      continue;
    sum += score.loss;
    ++count;
  }
  return sum / count;
}

}  // namespace

std::string Describe(const Scores& scores, std::string_view when) {
  return absl::StrCat(
      "Held-out loss ", when, ": ",
      absl::StrJoin(scores, ", ", [](std::string* line, const SetScore& score) {
        absl::StrAppendFormat(line, "%s %.4f (perplexity %.4g)", score.name,
                              score.loss, Perplexity(score.loss));
      }));
}

void NoteStart(const Scores& scores, v1::Summary& summary) {
  for (const SetScore& score : scores) {
    v1::HeldOutLoss& entry = (*summary.mutable_eval())[score.name];
    entry.set_before(score.loss);
    entry.set_perplexity_before(Perplexity(score.loss));
    entry.set_replayed(score.replayed);
  }
}

void NoteLatest(const Scores& scores, const v1::ReplaySpec& replay,
                v1::Summary& summary) {
  summary.clear_forgetting();
  for (const SetScore& score : scores) {
    v1::HeldOutLoss& entry = (*summary.mutable_eval())[score.name];
    entry.set_after(score.loss);
    entry.set_perplexity_after(Perplexity(score.loss));
    if (!score.replayed) continue;
    const double rise =
        (score.loss - entry.before()) / std::max(entry.before(), 1e-9);
    if (!summary.has_forgetting() || rise > summary.forgetting())
      summary.set_forgetting(rise);
  }
  if (IsAuto(replay.fraction()))
    summary.set_forgetting_within_budget(summary.forgetting() <=
                                         replay.max_forgetting());
}

void NoteInStep(const Scores& scores, v1::StepMetrics& step) {
  for (const SetScore& score : scores) {
    v1::Score& entry = (*step.mutable_eval())[score.name];
    entry.set_loss(score.loss);
    entry.set_perplexity(Perplexity(score.loss));
  }
}

Verdict Judge(const Scores& scores, const v1::EvalSpec& eval,
              v1::Manifest& state) {
  const double loss = MonitoredLoss(scores, eval.monitor());
  const bool first = !state.has_standing();
  v1::Standing& standing = *state.mutable_standing();
  const bool best = first || loss < standing.least_loss();
  if (best) standing.set_least_loss(loss);
  const bool gain = first || loss < standing.loss_to_beat() -
                                        eval.early_stopping().min_delta();
  if (gain) standing.set_loss_to_beat(loss);
  standing.set_evaluations_without_gain(
      gain ? 0 : standing.evaluations_without_gain() + 1);
  return {best,
          eval.has_early_stopping() && standing.evaluations_without_gain() >=
                                           eval.early_stopping().patience()};
}

bool GainedNothing(const Scores& scores, const v1::EvalSpec& eval,
                   const v1::Summary& summary) {
  Scores before = scores;
  for (SetScore& score : before)
    score.loss = summary.eval().at(score.name).before();
  return MonitoredLoss(scores, eval.monitor()) >=
         MonitoredLoss(before, eval.monitor());
}

double NextReplayShare(const v1::ReplaySpec& replay, double share,
                       double forgetting) {
  const double aim = std::max(kAim * replay.max_forgetting(), 1e-9);
  const double factor =
      std::clamp(std::pow(std::max(forgetting, 0.0) / aim, kGain),
                 kSteepestFall, kSteepestRise);
  return std::clamp(share * factor, replay.min_fraction(),
                    replay.max_fraction());
}

}  // namespace traind
