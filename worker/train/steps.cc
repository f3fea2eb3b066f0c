// The training loop.

#include <algorithm>
#include <chrono>
#include <cmath>
#include "common/base/text.h"
#include "common/spec/spec.h"
#include "worker/checkpoint/saver.h"
#include "worker/optim/schedule.h"
#include "worker/train/run.h"
#include "worker/train/stepper.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kMaxSkipsInARow = 10;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void AddUpTimes(const v1::StepMetrics& step, v1::Summary& summary) {
  v1::PhaseSeconds& sum = *summary.mutable_phase_seconds();
  const v1::PhaseSeconds& more = step.phase_seconds();
  sum.set_data(sum.data() + more.data());
  sum.set_forward(sum.forward() + more.forward());
  sum.set_backward(sum.backward() + more.backward());
  sum.set_reduce(sum.reduce() + more.reduce());
  sum.set_optimizer(sum.optimizer() + more.optimizer());
  sum.set_report(sum.report() + more.report());
  summary.set_train_seconds(summary.train_seconds() + step.step_seconds());
  // A checkpoint of an earlier version has no share.
  const double weight = summary.share_of_peak() > 0
                            ? step.step_seconds() / summary.train_seconds()
                            : 1;
  summary.set_share_of_peak(
      std::lerp(summary.share_of_peak(), step.share_of_peak(), weight));
}

void AddUp(const v1::StepMetrics& step, v1::Summary& sum) {
  sum.set_samples(sum.samples() + step.samples());
  sum.set_replay_samples(sum.replay_samples() + step.replay_samples());
  sum.set_tokens(sum.tokens() + step.tokens());
  sum.set_trained_tokens(sum.trained_tokens() + step.trained_tokens());
  sum.set_replay_trained_tokens(sum.replay_trained_tokens() +
                                step.replay_trained_tokens());
  AddUpTimes(step, sum);
  sum.set_skipped_steps(sum.skipped_steps() + step.skipped());
}

TextFiles CheckpointCompanions(const Run& run) {
  const ModelSource& source = run.inputs.model();
  if (source.architecture.frozen) return source.AdapterCompanions();
  return source.ModelCompanions(
      run.model.compute_type() == at::kFloat ? "fp32" : "bf16");
}

class Loop {
 public:
  explicit Loop(Run& run)
      : run_(run),
        state_(run.state),
        summary_(run.summary()),
        saver_({run.output, run.assignment.attempt(), run.group, *run.optimizer,
                CheckpointCompanions(run)}),
        clock_(run.device) {}

  absl::Status Go() {
    ReportTotal();
    const v1::CheckpointSpec& when = run_.spec.checkpoint();
    for (bool last = run_.trained(); !last;) {
      orders_ = {};
      if (!state_.has_unreported_step()) RETURN_IF_ERROR(TakeStep());
      RETURN_IF_ERROR(CloseStep());
      if (run_.trained()) RETURN_IF_ERROR(CheckTrainedModel());
      last = orders_.stop || run_.trained();
      const bool save =
          last || orders_.save ||
          (when.has_every_steps() && state_.step() % when.every_steps() == 0);
      if (saver_.pending() && (save || !orders_.writing))
        RETURN_IF_ERROR(Publish());
      if (save) RETURN_IF_ERROR(BeginSave(/*overlap=*/!last));
    }
    return saver_.pending() ? Publish() : absl::OkStatus();
  }

 private:
  void ReportTotal() {
    v1::JobEvent event;
    event.set_total_steps(summary_.steps());
    run_.Report(event);
  }

  // Leaves its metrics unreported.
  absl::Status TakeStep() {
    const Clock::time_point start = Clock::now();
    clock_.Enter(PhaseClock::kData);
    const v1::TrainerSpec& trainer = run_.spec.trainer();
    if (!loader_)
      loader_.emplace(run_.inputs, run_.packing, run_.group.rank(),
                      trainer.micro_batch_size(), run_.planner);
    StepBatch batch = loader_->Next();
    const auto poll = [&] {
      return ControlFlags{.stop = ToldToStop(),
                          .save = absl::FromChrono(Clock::now() - last_save_) >=
                                  DurationOf(run_.spec.checkpoint().every()),
                          .writing = !saver_.written()};
    };
    state_.set_step(state_.step() + 1);
    const Stepper stepper{trainer, run_.model, *run_.optimizer, run_.group,
                          clock_};
    ASSIGN_OR_RETURN(
        const StepResult result,
        stepper.Step(batch,
                     LearningRate(trainer, run_.PositionOf(state_.step()),
                                  run_.planned_steps()),
                     poll));
    orders_ = result.orders;
    run_.planner = std::move(batch.planner_state);
    state_.set_rows(state_.rows() + result.rows);
    v1::StepMetrics& metrics = *state_.mutable_unreported_step() =
        result.metrics;
    metrics.set_step(state_.step());
    metrics.set_padding(run_.inputs.Padding(metrics.tokens(), result.rows));
    metrics.set_replay_fraction(run_.inputs.dataset().replay_share());
    metrics.mutable_phase_seconds()->set_report(report_seconds_);
    metrics.set_step_seconds(SecondsSince(start));
    metrics.set_useful_flops_per_second(result.flops / metrics.step_seconds());
    // The machine may have been busy when it was measured.
    run_.gemm_rate =
        std::max(run_.gemm_rate, metrics.useful_flops_per_second());
    metrics.set_share_of_peak(metrics.useful_flops_per_second() /
                              run_.gemm_rate);
    metrics.set_peak_memory_bytes(run_.device.PeakMemoryBytes());
    AddUp(metrics, summary_);
    state_.set_skipped_in_a_row(
        metrics.skipped() ? state_.skipped_in_a_row() + 1 : 0);
    return metrics.skipped() ? NoteSkip(batch) : absl::OkStatus();
  }

  absl::Status NoteSkip(const StepBatch& batch) {
    state_.mutable_stream()->mutable_skipped()->mutable_positions()->Add(
        batch.positions.begin(), batch.positions.end());
    if (state_.skipped_in_a_row() <
        std::min(kMaxSkipsInARow, summary_.steps())) {
      run_.Announce(absl::StrCat("Warning: skipped step ", state_.step(),
                                 ", whose loss or gradient is not finite"));
      return absl::OkStatus();
    }
    return Failure(
        "training diverged: the loss or gradient has not been finite since "
        "step ",
        state_.step() - state_.skipped_in_a_row() + 1,
        "; lower trainer.learning_rate");
  }

  // Evaluates if that is due, and reports the step. An order to stop puts both
  // off until the next attempt.
  absl::Status CloseStep() {
    const int64_t step = state_.step();
    const v1::EvalSpec& eval = run_.spec.eval();
    if (eval.has_every_steps() && !run_.inputs.dataset().held_out().empty() &&
        (step % eval.every_steps() == 0 || step == summary_.steps())) {
      std::optional<Scores> scores;
      if (!orders_.stop) {
        RETURN_IF_ERROR(run_.optimizer->AwaitWeights());
        ASSIGN_OR_RETURN(
            scores, run_.EvaluateHeldOut(absl::StrCat("after step ", step)));
      }
      orders_.stop = !scores;
      if (!scores) return absl::OkStatus();
      ActOn(*scores);
    }
    const v1::ScheduleSpec& schedule = run_.spec.trainer().schedule();
    if (IsInfinite(schedule) && summary_.pre_anneal_step() == 0 &&
        (step == summary_.steps() ||
         run_.PositionOf(step + 1) >
             LastConstantStep(schedule, run_.planned_steps()))) {
      summary_.set_pre_anneal_step(step);
      orders_.save = true;
    }
    const Clock::time_point start = Clock::now();
    v1::JobEvent event;
    event.set_allocated_metrics(state_.release_unreported_step());
    if (run_.leads()) {
      RETURN_IF_ERROR(run_.metrics_file->Append(event.metrics()));
      RETURN_IF_ERROR(
          run_.tensorboard->Append(step, ValuesOf(event.metrics())));
    }
    run_.Report(event);
    report_seconds_ = SecondsSince(start);
    return absl::OkStatus();
  }

  void ActOn(const Scores& scores) {
    NoteInStep(scores, *state_.mutable_unreported_step());
    NoteLatest(scores, run_.spec.replay(), summary_);
    const Verdict verdict = Judge(scores, run_.spec.eval(), state_);
    if (verdict.best && run_.spec.eval().keep_best()) {
      summary_.set_best_step(state_.step());
      orders_.save = true;
    }
    if (state_.step() == summary_.steps()) return;
    if (verdict.out_of_patience) {
      run_.Announce(absl::StrCat("Stopping early, after ",
                                 state_.standing().evaluations_without_gain(),
                                 " evaluations without a gain"));
      summary_.set_stopped_early(true);
      summary_.set_steps(state_.step());
      ReportTotal();
    } else if (IsAuto(run_.spec.replay().fraction())) {
      SteerReplay();
    }
  }

  void SteerReplay() {
    const v1::ReplaySpec& replay = run_.spec.replay();
    const double before = run_.inputs.dataset().replay_share();
    // What it has read ahead is of the old share.
    loader_.reset();
    run_.inputs.SetReplayShare(
        run_.planner.position,
        NextReplayShare(replay, before, summary_.forgetting()));
    const double after = run_.inputs.dataset().replay_share();
    const bool helpless =
        after == before && !summary_.forgetting_within_budget();
    run_.Announce(absl::StrCat(
        helpless ? "Warning: forgetting is " : "Forgetting is ",
        FormatShare(summary_.forgetting()), " against a budget of ",
        FormatShare(replay.max_forgetting()), "; the replay share is ",
        FormatShare(after),
        helpless ? ", which is replay.max_fraction"
                 : absl::StrCat(" from sample ", run_.planner.position)));
    const int64_t steps = summary_.steps();
    if (after != before) run_.RecountSteps();
    if (summary_.steps() != steps) ReportTotal();
  }

  // No later step would reveal what the last one did.
  absl::Status CheckTrainedModel() {
    RETURN_IF_ERROR(run_.optimizer->AwaitWeights());
    TokenBatch batch;
    batch.Append(run_.inputs.dataset().At(0).Read(), /*key=*/0);
    const double loss = run_.model.Evaluate(batch).sum().item<double>();
    return std::isfinite(loss) ? absl::OkStatus() : Diverged();
  }

  absl::Status BeginSave(bool overlap) {
    RETURN_IF_ERROR(run_.optimizer->AwaitWeights());
    RETURN_IF_ERROR(run_.inputs.dataset().CheckUnchanged());
    run_.inputs.RecordStream(run_.planner, state_);
    RETURN_IF_ERROR(saver_.Begin(state_, overlap));
    last_save_ = Clock::now();
    return absl::OkStatus();
  }

  absl::Status Publish() {
    if (run_.leads()) {
      RETURN_IF_ERROR(run_.metrics_file->Sync());
      RETURN_IF_ERROR(run_.tensorboard->Sync());
    }
    ASSIGN_OR_RETURN(const int64_t step, saver_.Publish());
    v1::JobEvent event;
    event.set_checkpoint_step(step);
    run_.Report(event);
    return absl::OkStatus();
  }

  Run& run_;
  v1::Manifest& state_;
  v1::Summary& summary_;
  Saver saver_;
  PhaseClock clock_;
  double report_seconds_ = 0;
  std::optional<BatchLoader> loader_;
  // Of the current step.
  ControlFlags orders_;
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace

absl::Status RunSteps(Run& run) { return Loop(run).Go(); }

}  // namespace traind
