#include "worker/train/trainer.h"

#include <algorithm>
#include <cmath>
#include "absl/strings/cord.h"
#include "worker/train/evaluate.h"
#include "worker/train/run.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

std::string_view CauseOf(const c10::Error& error) {
  const std::string_view all = error.what_without_backtrace();
  return all.substr(0, all.find('\n'));
}

absl::Status OutOfMemory(const Sizing& sizing, const c10::Error& error) {
  if (sizing.rows_at_once == 1) {
    return Failure("out of memory with one row at a time (", CauseOf(error),
                   "); try trainer.recompute, a paged optimizer or more ranks, "
                   "and see `trainctl plan`");
  }
  const int rows = sizing.rows_at_once / 2;
  absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat("out of memory with a micro-batch of ", sizing.rows_at_once,
                   " rows; restarting with ", rows));
  status.SetPayload(kMicroBatchLimit, absl::Cord(absl::StrCat(rows)));
  return status;
}

absl::StatusOr<std::optional<v1::Summary>> GoThrough(Run& run) {
  run.model.Reserve(run.sizing.tokens_at_once, run.spec.trainer().recompute());
  RETURN_IF_ERROR(StartRun(run));
  DeferStops();
  RETURN_IF_ERROR(RunSteps(run));
  if (!run.trained()) return std::nullopt;
  AllowStops();
  RETURN_IF_ERROR(FinishRun(run));
  return run.summary();
}

}  // namespace

Run::Run(const RankContext& context, Sizing sizing)
    : RankContext(context),
      sizing(std::move(sizing)),
      output(assignment.output_dir()),
      staging(output.Staging(assignment.attempt())),
      had_model(Exists(output.result())),
      spec(inputs.spec()),
      model(inputs.model().architecture, device,
            LayoutFor(spec, inputs.model().weight_type, group.rank())) {
  spec.mutable_trainer()->set_micro_batch_size(this->sizing.micro_batch);
  const v1::ModelSpec& source = spec.model();
  if (spec.output().dtype().empty() &&
      (!source.has_lora() || source.lora().merge())) {
    const bool fresh_bf16 =
        source.has_config() && spec.trainer().precision() == "bf16";
    spec.mutable_output()->set_dtype(fresh_bf16 ? "bf16"
                                                : inputs.model().weight_type);
  }
}

v1::TrainerSpec Run::TrainerWithinMemory() const {
  v1::TrainerSpec trainer = spec.trainer();
  if (sizing.state_budget.applies) {
    device.ReleaseCachedMemory();
    sizing.state_budget.Limit(device.OpenPager(staging)->EvictableRoom(),
                              trainer);
  }
  return trainer;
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

absl::Status Run::Chart(const Scores& scores) {
  if (!leads()) return absl::OkStatus();
  v1::StepMetrics step;
  NoteInStep(scores, step);
  std::vector<StepValue> values = ValuesOf(step);
  std::erase_if(values, [](const StepValue& value) {
    return !value.name.starts_with(kEvalPrefix);
  });
  return tensorboard->Append(state.step(), values);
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
  ASSIGN_OR_RETURN(const Sizing sizing, SizeJob(context));
  const ModelSource& source = context.inputs.model();
  if (source.files != nullptr &&
      (context.checkpoint == nullptr || source.architecture.frozen))
    RETURN_IF_ERROR(context.inputs.FetchWeights());
  std::optional<Run> run;
  try {
    return GoThrough(run.emplace(context, sizing));
  } catch (const c10::OutOfMemoryError& error) {
    if (run) return OutOfMemory(sizing, error);
    return Failure("out of memory for the weights and their gradients (",
                   CauseOf(error),
                   "); see what else uses it, and `trainctl plan`");
  }
}

}  // namespace traind
