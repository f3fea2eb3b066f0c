#include "worker/train/intervals.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/spec/step_keys.h"
#include "worker/job/epochs.h"

namespace traind {
namespace {

// Returns true if the unreported step reached a multiple of `epochs`. Each is
// rounded to whole samples, as `trainer.epochs` is.
bool ReachedMultiple(double epochs, const Job& job, const v1::Manifest& state) {
  const double interval =
      std::max(1.0, epochs * NewSamplesInAnEpoch(job.dataset));
  const auto reached = [&](int64_t samples) {
    return std::max(1.0, std::ceil((samples + 0.5) / interval));
  };
  const v1::StepMetrics& step = state.unreported_step();
  const int64_t after =
      state.summary().samples() - state.summary().replay_samples();
  return reached(after) >
         reached(after - (step.samples() - step.replay_samples()));
}

}  // namespace

bool EvaluationIsDue(const Job& job, const v1::Manifest& state) {
  const v1::EvalSpec& eval = state.spec().eval();
  if (!HasInterval(eval) ||
      (job.dataset.held_out().empty() && job.tasks.empty()))
    return false;
  if (state.step() == state.summary().steps()) return true;
  return eval.has_every_steps()
             ? state.step() % eval.every_steps() == 0
             : ReachedMultiple(eval.every_epochs(), job, state);
}

bool SaveByEpochsIsDue(const Job& job, const v1::Manifest& state) {
  const v1::CheckpointSpec& checkpoint = state.spec().checkpoint();
  return checkpoint.has_every_epochs() &&
         ReachedMultiple(checkpoint.every_epochs(), job, state);
}

}  // namespace traind
