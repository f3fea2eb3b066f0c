#include "worker/train/trainer.h"

#include <algorithm>
#include <cmath>
#include "worker/train/evaluate.h"
#include "worker/train/run.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

// Enough tokens for efficient matrix products, and no more.
int DefaultMicroBatch(const v1::JobSpec& spec, const Device& device) {
  const int tokens = device.place().is_cpu() ? 1024 : 4096;
  return std::max(1, tokens / spec.data().max_seq_len());
}

Parameters::Layout LayoutFor(const v1::TrainerSpec& trainer,
                             const ProcessGroup& group) {
  const Precision precision = PrecisionNamed(trainer.precision());
  if (!trainer.shard_optimizer()) return {precision};
  return {precision, group.rank(), group.ranks()};
}

}  // namespace

Run::Run(const RankContext& context)
    : RankContext(context),
      output(assignment.output_dir()),
      staging(output.Staging(assignment.attempt())),
      had_model(Exists(output.model())),
      spec(inputs.spec()),
      model(inputs.model().architecture, device,
            LayoutFor(spec.trainer(), group)) {
  if (!spec.trainer().has_micro_batch_size())
    spec.mutable_trainer()->set_micro_batch_size(
        DefaultMicroBatch(spec, device));
}

absl::StatusOr<std::optional<Scores>> Run::EvaluateHeldOut(
    std::string_view when) const {
  const int64_t tokens_per_batch =
      int64_t{spec.trainer().micro_batch_size()} * spec.data().max_seq_len();
  ASSIGN_OR_RETURN(std::optional<Scores> scores,
                   Evaluate(model, inputs.dataset(), spec.eval().max_tokens(),
                            tokens_per_batch, group));
  if (!scores || scores->empty()) return scores;
  const auto is_finite = [](const SetScore& score) {
    return std::isfinite(score.loss);
  };
  if (state.step() > 0 && !std::ranges::all_of(*scores, is_finite))
    return Diverged();
  Announce(Describe(*scores, when));
  return scores;
}

void Run::RecountSteps() {
  const int64_t steps = inputs.CountSteps(
      packing, planner, {.steps = state.step(), .tokens = summary().tokens()});
  if (state.step() > 0 && steps != summary().steps()) {
    v1::Stretch stretch;
    stretch.set_planned_steps(planned_steps());
    stretch.set_step(state.step());
    stretch.set_position(PositionOf(state.step()));
    *state.mutable_stretch() = stretch;
  }
  summary().set_steps(steps);
}

double Run::PositionOf(int64_t step) const {
  if (!state.has_stretch()) return step;
  const v1::Stretch& stretch = state.stretch();
  const double steps_left =
      std::max<int64_t>(1, state.summary().steps() - stretch.step());
  return std::lerp(stretch.position(), 1.0 * planned_steps(),
                   (step - stretch.step()) / steps_left);
}

absl::Status Diverged() {
  return Failure(
      "training diverged: the trained model's loss is not finite; lower "
      "trainer.learning_rate");
}

absl::StatusOr<std::optional<v1::Summary>> Train(const RankContext& context) {
  const std::string& precision = context.inputs.spec().trainer().precision();
  if (precision != "fp32" && !context.device.SupportsBf16()) {
    return BadSpec(
        "trainer.precision: ", precision,
        " needs a GPU of compute capability 8.0 or later; set it to fp32");
  }
  Run run(context);
  RETURN_IF_ERROR(StartRun(run));
  DeferStops();
  RETURN_IF_ERROR(RunSteps(run));
  if (!run.trained()) return std::nullopt;
  AllowStops();
  RETURN_IF_ERROR(FinishRun(run));
  return run.summary();
}

}  // namespace traind
