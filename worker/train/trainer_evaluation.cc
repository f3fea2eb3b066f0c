// Defines how the Trainer evaluates its model, and what it concludes from the
// scores.

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/text.h"
#include "common/spec/spec.h"
#include "common/spec/step_keys.h"
#include "worker/train/replay_share.h"
#include "worker/train/task_evaluation.h"
#include "worker/train/trainer.h"
#include "worker/train/verdict.h"

namespace traind {
namespace {

absl::Status Diverged() {
  return Failure(
      "training diverged: the trained model's loss is not finite; lower "
      "trainer.learning_rate");
}

VerdictFacts FactsOf(const Job& job, const v1::Manifest& manifest) {
  VerdictFacts facts{.vocab_size = job.model.architecture.vocab_size,
                     .hidden_size = job.model.architecture.hidden_size};
  const v1::Summary& summary = manifest.summary();
  int64_t epoch = 0;
  for (const Source& source : job.dataset.new_sources()) epoch += source.size();
  facts.passes = 1.0 * (summary.samples() - summary.replay_samples()) / epoch;
  if (manifest.has_standing() && job.spec.eval().monitor().empty())
    facts.least_loss = manifest.standing().least_loss();
  for (const Source& source : job.dataset.held_out()) {
    VerdictFacts::Set& set = facts.sets[source.spec().name()];
    set.examples = source.size();
    set.has_answers = source.chat_template().has_value() &&
                      TrainOnOf(source.spec()) != TrainOn::kAll;
    const int64_t measured = std::min<int64_t>(source.size(), 256);
    for (int64_t i = 0; i < measured; ++i)
      set.trained_tokens += 1.0 * source.TrainedTokens(i) / measured;
  }
  return facts;
}

}  // namespace

void Trainer::CreateEvaluator() {
  evaluator_ = std::make_unique<Evaluator>(
      Evaluator::Options{.max_tokens = spec_.eval().max_tokens(),
                         .tokens_per_batch = int64_t{sizing_.micro_batch_size} *
                                             spec_.row_length(),
                         .in_lockstep = ShardSizeOf(spec_.proto()).has_value()},
      [this](const TokenBatch& batch) { return model_.Score(batch); },
      rank_.job.dataset, rank_.group, objective_.get());
}

void Trainer::DropIncomparableScores() {
  const v1::EvalSpec& before = state_.manifest().spec().eval();
  const v1::EvalSpec& now = spec_.eval();
  if (before.max_tokens() != now.max_tokens()) {
    rank_.LogOnRankZero(
        "Warning: eval.max_tokens has changed, so the losses before and after "
        "training may be of different samples");
  }
  // The best score so far counts only if later ones are measured as it was.
  const Dataset& dataset = rank_.job.dataset;
  const bool holds_out_new_data =
      !dataset.held_out().empty() &&
      !dataset.IsReplayed(dataset.held_out().front());
  const std::string task = MonitoredTask(now, holds_out_new_data);
  bool comparable =
      (!task.empty() || (before.max_tokens() == now.max_tokens() &&
                         before.monitor() == now.monitor())) &&
      MonitoredTask(before, holds_out_new_data) == task &&
      before.keep_best() == now.keep_best();
  for (const std::string& name :
       RecordTasks(rank_.job.tasks, state_.manifest())) {
    rank_.LogOnRankZero(absl::StrCat(
        "Warning: the task ", name,
        " is new or has changed, so it has no score from before training"));
    comparable &= name != task;
  }
  if (!comparable && !exporter_.had_result()) {
    if (const int64_t best = state_.summary().best_step(); best > 0) {
      rank_.LogOnRankZero(
          absl::StrCat("Warning: the keys or the task that chose step ", best,
                       " as the best have changed, so it no longer counts"));
    }
    state_.manifest().clear_standing();
    state_.summary().clear_best_step();
  }
}

absl::StatusOr<std::optional<Evaluation>> Trainer::Evaluate(
    std::string_view when) {
  RETURN_IF_ERROR(model_.weights().Synchronize());
  ASSIGN_OR_RETURN(std::optional<Scores> sets, evaluator_->Evaluate());
  RETURN_IF_ERROR(model_.weights().Synchronize());
  if (!sets) return std::nullopt;
  const auto is_finite = [](const SetScore& score) {
    return std::isfinite(score.loss);
  };
  if (state_.step() > 0 && !std::ranges::all_of(*sets, is_finite))
    return Diverged();
  ASSIGN_OR_RETURN(
      std::optional<TaskScores> tasks,
      EvaluateTasks(rank_, model_, /*reports_progress=*/state_.step() == 0));
  RETURN_IF_ERROR(model_.weights().Synchronize());
  if (!tasks) return std::nullopt;
  Evaluation evaluation{*std::move(sets), *std::move(tasks)};
  LogScores(evaluation, when);
  return evaluation;
}

void Trainer::LogScores(const Evaluation& evaluation,
                        std::string_view when) const {
  for (const std::string& line : Describe(evaluation, when))
    rank_.LogOnRankZero(line);
}

void Trainer::ActOnScores(const Evaluation& evaluation, ControlFlags& flags) {
  v1::Summary& summary = state_.summary();
  NoteInStep(evaluation, state_.unreported_step());
  NoteLatest(evaluation, spec_.replay(), summary);
  const Verdict verdict = Judge(evaluation, spec_.eval(), state_.manifest());
  if (verdict.best && spec_.eval().keep_best()) {
    summary.set_best_step(state_.step());
    flags.save = true;
  }
  if (state_.step() == state_.total_steps()) return;
  if (verdict.out_of_patience) {
    rank_.LogOnRankZero(
        absl::StrCat("Stopping early, after ",
                     state_.manifest().standing().evaluations_without_gain(),
                     " evaluations without a gain"));
    summary.set_stopped_early(true);
    summary.set_steps(state_.step());
    ReportTotalSteps();
  } else if (IsAuto(spec_.replay().fraction())) {
    SteerReplay();
  }
}

void Trainer::SteerReplay() {
  const double before = data_.replay_share();
  const ShareDecision decision =
      DecideShare(spec_.proto(), before, state_.step(), state_.total_steps(),
                  state_.manifest());
  data_.SetReplayShare(decision.share);
  const double after = data_.replay_share();
  rank_.LogOnRankZero(
      decision.Describe(spec_.replay(), before, after, data_.position()));
  const int64_t steps = state_.total_steps();
  if (after != before) RecountSteps();
  if (state_.total_steps() != steps) ReportTotalSteps();
}

absl::Status Trainer::CheckLastUpdate() {
  RETURN_IF_ERROR(model_.weights().Synchronize());
  const bool finite = evaluator_->HasFiniteLoss();
  // Weights that failed to arrive would look like divergence.
  RETURN_IF_ERROR(model_.weights().Synchronize());
  return finite ? absl::OkStatus() : Diverged();
}

absl::Status Trainer::EvaluateResult() {
  v1::Summary& summary = state_.summary();
  constexpr char kWhen[] = "of the trained model";
  std::optional<Evaluation> evaluation = last_evaluation_;
  if (evaluation &&
      (summary.best_step() == 0 || summary.best_step() == state_.step())) {
    LogScores(*evaluation, kWhen);
  } else {
    ASSIGN_OR_RETURN(evaluation, Evaluate(kWhen));
  }
  NoteLatest(evaluation.value(), spec_.replay(), summary);
  WriteVerdicts(spec_.proto(), FactsOf(rank_.job, state_.manifest()), summary);
  if (!HasInterval(spec_.eval()) && !exporter_.had_result())
    RETURN_IF_ERROR(metrics_.WriteEvalMetrics(state_.step(), *evaluation));
  if (summary.has_forgetting_within_budget() &&
      !summary.forgetting_within_budget()) {
    rank_.LogOnRankZero(absl::StrCat(
        "Warning: replay.max_forgetting was not kept: forgetting ended at ",
        FormatShare(summary.forgetting()),
        "; raise replay.max_fraction, or lower trainer.learning_rate"));
  }
  if (summary.best_step() > 0 &&
      GainedNothing(*evaluation, spec_.eval(), summary)) {
    rank_.LogOnRankZero(
        "Warning: even the best step is no better than the model before "
        "training");
  }
  return absl::OkStatus();
}

}  // namespace traind
