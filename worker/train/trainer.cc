#include "worker/train/trainer.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/job/spec_changes.h"
#include "common/spec/saved_spec.h"
#include "common/spec/spec.h"
#include "worker/device/gemm_rate.h"
#include "worker/job/defaults_report.h"
#include "worker/job/notices.h"
#include "worker/job/overlaps.h"
#include "worker/job/step_notices.h"
#include "worker/optim/schedule.h"
#include "worker/s3/pins.h"
#include "worker/train/intervals.h"
#include "worker/train/restore.h"
#include "worker/train/stop_order.h"
#include "worker/train/task_evaluation.h"
#include "worker/train/verdict.h"

namespace traind {
namespace {

using Clock = std::chrono::steady_clock;
using Reduction = ProcessGroup::Reduction;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Returns the files that make a checkpoint load as a model, or as an adapter.
TextFiles CheckpointCompanions(const ModelSource& source, Precision precision) {
  if (source.architecture.frozen) return source.AdapterCompanions();
  return source.ModelCompanions(precision == Precision::kFp32 ? "fp32"
                                                              : "bf16");
}

}  // namespace

Trainer::Trainer(const RankContext& rank, Sizing sizing, DeviceMesh mesh)
    : rank_(rank),
      mesh_(mesh),
      sizing_(std::move(sizing)),
      output_(rank.assignment.output_dir()),
      spec_(rank.job.spec),
      clock_(rank.device),
      model_(
          rank.job.model.architecture, rank.device,
          CreateWeightStore(LayoutFor(spec_.proto(), rank.job.model.weight_type,
                                      rank.group.rank()),
                            mesh)),
      references_(rank_, model_, mesh,
                  std::max<int64_t>(sizing_.tokens_at_once, 1)),
      data_(rank.job,
            {.rank = rank.group.rank(),
             .rows_per_micro_batch = sizing_.micro_batch_size,
             .auto_ratio = sizing_.auto_ratio},
            rank.checkpoint != nullptr ? rank.checkpoint->manifest.stream()
                                       : v1::StreamState::default_instance()),
      exporter_(output_, rank.assignment.attempt(), rank.job.model,
                [this](const std::string& line) { rank_.reporter.Log(line); }) {
}

absl::StatusOr<std::optional<v1::Summary>> Trainer::Train() {
  // Before and after the steps there is nothing to save, so an order to stop
  // simply ends the process.
  RETURN_IF_ERROR(Start());
  DeferStops();
  RETURN_IF_ERROR(RunSteps());
  if (!state_.finished() || rank_.next_change) return std::nullopt;
  RETURN_IF_ERROR(rank_.reporter.AwaitCheckpointCopies());
  AllowStops();
  RETURN_IF_ERROR(Finish());
  return state_.summary();
}

absl::Status Trainer::Start() {
  model_.Reserve(sizing_.tokens_at_once, spec_.trainer().recompute()
                                             ? SavedActivations::kInputs
                                             : SavedActivations::kAll);
  if (rank_.is_rank_zero()) {
    for (const std::string& line : data_.sampler().DescribeSources())
      rank_.reporter.Log(line);
    for (const std::string& line : DescribeChosen(rank_.job))
      rank_.reporter.Log(line);
    for (const std::string& line : Notices(rank_.job)) rank_.reporter.Log(line);
    if (ShardSizeOf(spec_.proto()))
      rank_.reporter.Log("The weights are " + DescribeSharding(spec_.proto()));
  }
  ASSIGN_OR_RETURN(gemm_rate_,
                   rank_.group.AllReduce(
                       MeasureGemmRate(rank_.device, model_.compute_type()),
                       Reduction::kSum));
  RETURN_IF_ERROR(CreateOptimizer());
  RETURN_IF_ERROR(LoadState());
  CreateEvaluator();
  RETURN_IF_ERROR(CheckEarlierResult());
  spec_ = spec_.ForTraining(
      {.micro_batch_size = sizing_.micro_batch_size,
       .total_steps = state_.total_steps(),
       .weight_type = rank_.job.model.weight_type,
       .quantized = rank_.job.model.architecture.quantization.has_value()},
      /*saved=*/state_.manifest().spec());
  DescribeAttemptInManifest();
  if (rank_.is_rank_zero()) RETURN_IF_ERROR(OpenOutput());
  if (rank_.checkpoint == nullptr) {
    ASSIGN_OR_RETURN(const std::optional<Evaluation> evaluation,
                     Evaluate("before training"));
    NoteStart(evaluation.value(), state_.summary());
    RETURN_IF_ERROR(metrics_.WriteEvalMetrics(state_.step(), *evaluation));
  }
  ReportOutline();
  return absl::OkStatus();
}

absl::Status Trainer::CreateOptimizer() {
  const Path staging = output_.Staging(rank_.assignment.attempt());
  // A GPU keeps no more paged state than it has room for now. That differs from
  // one attempt to the next, so the limit stays out of the stored spec.
  v1::TrainerSpec trainer = spec_.trainer();
  if (sizing_.state_budget.applies) {
    rank_.device.ReleaseCachedMemory();
    sizing_.state_budget.Limit(rank_.device.OpenPager(staging)->EvictableRoom(),
                               trainer);
  }
  ASSIGN_OR_RETURN(
      optimizer_,
      Optimizer::Create(trainer,
                        {model_.parameters(), rank_.device,
                         trainer.shard_optimizer() ? mesh_.shards : nullptr},
                        staging));
  return absl::OkStatus();
}

absl::Status Trainer::LoadState() {
  ASSIGN_OR_RETURN(state_, RestoreStart(rank_, *optimizer_));
  RETURN_IF_ERROR(references_.Load(state_.manifest()));
  objective_ = CreateObjective(references_.ContextFor(spec_));
  // The allocator would keep the memory that whole tensors passed through.
  rank_.device.ReleaseCachedMemory();
  if (sizing_.packs_frozen_weights) model_.PackFrozenWeights();
  rank_.checkpoint != nullptr ? ResumeJob() : BeginJob();
  RETURN_IF_ERROR(references_.Precompute(*objective_, data_,
                                         state_.total_steps() - state_.step(),
                                         state_.manifest()));
  RETURN_IF_ERROR(RestoreCheckpoint(rank_, *optimizer_));
  rank_.device.ReleaseCachedMemory();
  return absl::OkStatus();
}

absl::Status Trainer::CheckEarlierResult() {
  if (rank_.make_room_for_result) {
    ASSIGN_OR_RETURN(const bool moved,
                     rank_.make_room_for_result(!state_.finished()));
    if (moved) exporter_.ForgetResult();
  }
  if (exporter_.had_result() && !state_.finished()) {
    return Failure(
        output_.result().string(),
        " exists and would be overwritten, as the checkpoint of the job's last "
        "step is lost; move it away to train on from step ",
        state_.step(), ", or run a new job with another --output-dir");
  }
  if (rank_.checkpoint == nullptr) return absl::OkStatus();
  rank_.LogOnRankZero(exporter_.had_result() && state_.finished()
                          ? "The job had finished, and is not trained again"
                          : "Loaded the checkpoint " +
                                rank_.checkpoint->folder.string());
  const v1::JobSpec& saved = state_.manifest().spec();
  const v1::OutputSpec& output = spec_.output();
  for (const auto& [key, differs] :
       {std::pair("output.dtype", output.dtype() != saved.output().dtype()),
        {"output.max_shard_size",
         output.max_shard_size() != saved.output().max_shard_size()},
        {"eval.keep_best",
         spec_.eval().keep_best() != saved.eval().keep_best()}}) {
    if (differs && exporter_.had_result())
      rank_.LogOnRankZero(
          NoEffectNotice(key, "the job has its result already"));
  }
  return absl::OkStatus();
}

void Trainer::BeginJob() {
  const std::vector<double>& found = sizing_.rank_ratios;
  state_.summary().mutable_rank_ratios()->Add(found.begin(), found.end());
  if (!found.empty()) {
    rank_.LogOnRankZero(absl::StrCat("Packing ratio ", sizing_.auto_ratio,
                                     "; the ranks found ",
                                     absl::StrJoin(found, ", ")));
  }
  state_.summary().set_packing_ratio(data_.packing().ratio.value_or(0));
  if (IsAuto(spec_.replay().fraction()))
    state_.manifest().mutable_forgetting_curve();
  RecordTasks(rank_.job.tasks, state_.manifest());
  RecountSteps();
  for (const std::string& line :
       StepNotices(rank_.job, data_.packing(), state_.total_steps()))
    rank_.LogOnRankZero(line);
  if (rank_.is_rank_zero()) {
    const Overlaps overlaps = FindOverlaps(rank_.job);
    for (const std::string& line : overlaps.lines) rank_.reporter.Log(line);
    for (const auto& [set, copies] : overlaps.copies)
      NoteCopies(set, copies, state_.summary());
    for (const auto& [task, questions] : overlaps.trained_questions)
      NoteTrainedQuestions(task, questions, state_.summary());
  }
}

void Trainer::ResumeJob() {
  if (!rank_.new_changes.empty()) TakeUpChanges();
  if (rank_.job.source_weights_changed && !state_.finished()) {
    RecountSteps();
    rank_.LogOnRankZero(
        absl::StrCat("The sources' new weights hold from sample ",
                     data_.position(), " of the stream"));
  }
  DropIncomparableScores();
}

// From here on, each step has the rate that it would have had if the job had
// started with the new keys.
void Trainer::TakeUpChanges() {
  v1::Summary& summary = state_.summary();
  summary.set_steps(data_.CountSteps(
      {.steps = state_.step(), .tokens = state_.summary().tokens()}));
  const v1::ScheduleSpec& schedule = spec_.trainer().schedule();
  if (IsInfinite(schedule) &&
      LastConstantStep(schedule, summary.steps()) > state_.step())
    summary.clear_pre_anneal_step();
  for (const v1::SpecChange& change : rank_.new_changes)
    rank_.LogOnRankZero("The spec changes " + DescribeChange(change));
  if (state_.step() == summary.steps()) return;
  if (const auto warning = WarnOfWarmup(schedule, summary.steps()))
    rank_.LogOnRankZero(*warning);
  rank_.LogOnRankZero(absl::StrCat(
      "Step ", state_.step() + 1, " of ", summary.steps(), " has the rate ",
      LearningRate(spec_.trainer(), state_.step() + 1, summary.steps())));
}

void Trainer::DescribeAttemptInManifest() {
  v1::Manifest& manifest = state_.manifest();
  *manifest.mutable_spec() = spec_.proto();
  manifest.set_job_id(rank_.assignment.job_id());
  manifest.set_attempt(rank_.assignment.attempt());
  manifest.set_threads(rank_.threads);
  RecordPins(manifest);
  const ModelSource& source = rank_.job.model;
  manifest.set_model_crc32c(source.checksum);
  if (source.adapter) manifest.set_base_commit(source.files->commit());
  state_.summary().set_job_id(rank_.assignment.job_id());
}

absl::Status Trainer::OpenOutput() {
  const int attempt = rank_.assignment.attempt();
  // Until the last change is reached, spec.yaml is ahead of this spec.
  if (!exporter_.had_result() && !rank_.next_change) {
    const Path staged = output_.Staging(attempt) / "spec";
    RETURN_IF_ERROR(WriteFileAtomically(
        staged, FormatSavedSpec(spec_.proto(), rank_.assignment.given_spec())));
    RETURN_IF_ERROR(RenameDurably(staged, output_.spec()));
  }
  const int64_t kept = state_.step() - state_.has_unreported_step();
  const int64_t reported = rank_.assignment.reported_step();
  RETURN_IF_ERROR(metrics_.Open({.output = output_,
                                 .attempt = attempt,
                                 .resumed = rank_.checkpoint != nullptr,
                                 .kept_steps = kept,
                                 .reported_step = reported,
                                 .reporter = rank_.reporter}));
  if (state_.step() == 0 && reported == 0 &&
      rank_.assignment.checkpoint_step() == 0)
    return absl::OkStatus();
  v1::JobEvent event;
  v1::Resumption& resumed = *event.mutable_resumed();
  resumed.set_step(kept);
  resumed.set_previous_step(reported);
  resumed.set_checkpoint_step(state_.step());
  rank_.reporter.Report(event);
  return absl::OkStatus();
}

void Trainer::ReportOutline() const {
  v1::JobEvent event;
  v1::Outline& outline = *event.mutable_outline();
  outline.set_packing_ratio(data_.packing().ratio.value_or(0));
  for (const ProfileEntry& entry : sizing_.profile) {
    v1::Outline::Trial& trial = *outline.add_profile();
    trial.set_ratio(entry.ratio);
    trial.set_padding(entry.padding);
    trial.set_waste(entry.waste);
  }
  *outline.mutable_eval() = state_.summary().eval();
  for (const auto& [name, result] : state_.summary().tasks()) {
    if (result.has_before()) (*outline.mutable_tasks())[name] = result.before();
  }
  *outline.mutable_sample_answers() = state_.summary().sample_answers_before();
  outline.set_micro_batch_size(sizing_.rows_at_once);
  // By epochs, any step may have an evaluation.
  outline.set_eval_every_steps(
      spec_.eval().has_every_epochs() ? 1 : spec_.eval().every_steps());
  rank_.ReportOnRankZero(event);
}

absl::Status Trainer::RunSteps() {
  Stepper stepper(
      {.recompute = spec_.trainer().recompute(),
       .max_grad_norm = spec_.trainer().max_grad_norm(),
       .neftune_noise_alpha = spec_.trainer().neftune_noise_alpha()},
      model_, *objective_, *optimizer_, rank_.group, clock_);
  Saver saver({output_, rank_.assignment.attempt(), rank_.group,
               model_.weights(), *optimizer_,
               CheckpointCompanions(rank_.job.model, spec_.precision()),
               rank_.job.model.other_weights});
  Checkpointer checkpointer(spec_.checkpoint(), CheckpointActions(saver));
  ReportTotalSteps();
  for (bool last = state_.finished(); !last;) {
    ControlFlags flags;
    if (!state_.has_unreported_step()) {
      ASSIGN_OR_RETURN(flags, TakeStep(stepper, checkpointer));
    }
    RETURN_IF_ERROR(CloseStep(flags));
    if (state_.finished()) RETURN_IF_ERROR(CheckLastUpdate());
    last =
        flags.stop || state_.finished() || state_.step() == rank_.next_change;
    RETURN_IF_ERROR(checkpointer.AfterStep(state_.step(), flags, last));
  }
  return absl::OkStatus();
}

absl::StatusOr<ControlFlags> Trainer::TakeStep(
    Stepper& stepper, const Checkpointer& checkpointer) {
  const Clock::time_point start = Clock::now();
  clock_.Enter(PhaseClock::kData);
  const StepBatch batch = data_.Next();
  const double learning_rate =
      LearningRate(spec_.trainer(), state_.SchedulePosition(state_.step() + 1),
                   state_.schedule_steps());
  ASSIGN_OR_RETURN(StepResult result, stepper.Step(batch, learning_rate, [&] {
    ControlFlags flags = checkpointer.Poll();
    flags.stop = ToldToStop();
    return flags;
  }));

  v1::StepMetrics& metrics = result.metrics;
  metrics.set_padding(data_.sampler().Padding(metrics.tokens(), result.rows));
  metrics.set_replay_fraction(data_.replay_share());
  metrics.mutable_phase_seconds()->set_report(report_seconds_);
  metrics.set_step_seconds(SecondsSince(start));
  metrics.set_useful_flops_per_second(result.flops / metrics.step_seconds());
  // The machine may have been busy when its rate was measured.
  gemm_rate_ = std::max(gemm_rate_, metrics.useful_flops_per_second());
  metrics.set_share_of_peak(metrics.useful_flops_per_second() / gemm_rate_);
  metrics.set_peak_memory_bytes(rank_.device.PeakMemoryBytes());
  RETURN_IF_ERROR(state_.AddStep(metrics, result.rows, batch.positions));
  if (metrics.skipped()) {
    rank_.LogOnRankZero(absl::StrCat("Warning: skipped step ", state_.step(),
                                     ", whose loss or gradient is not finite"));
  }
  return result.flags;
}

// Evaluates if that is due, and reports the step. An order to stop puts both
// off until the next attempt.
absl::Status Trainer::CloseStep(ControlFlags& flags) {
  const int64_t step = state_.step();
  flags.save |= SaveByEpochsIsDue(rank_.job, state_.manifest());
  if (EvaluationIsDue(rank_.job, state_.manifest())) {
    if (flags.stop) return absl::OkStatus();
    ASSIGN_OR_RETURN(std::optional<Evaluation> evaluation,
                     Evaluate(absl::StrCat("after step ", step)));
    flags.stop = !evaluation;
    if (flags.stop) return absl::OkStatus();
    ActOnScores(*evaluation, flags);
    if (step == state_.total_steps()) last_evaluation_ = std::move(evaluation);
  }
  // An infinite schedule keeps a checkpoint from before its annealing, for a
  // later job to go on from.
  const v1::ScheduleSpec& schedule = spec_.trainer().schedule();
  if (IsInfinite(schedule) && state_.summary().pre_anneal_step() == 0 &&
      (step == state_.total_steps() ||
       state_.SchedulePosition(step + 1) >
           LastConstantStep(schedule, state_.schedule_steps()))) {
    state_.summary().set_pre_anneal_step(step);
    flags.save = true;
  }
  const Clock::time_point start = Clock::now();
  RETURN_IF_ERROR(metrics_.WriteStep(state_.TakeUnreportedStep()));
  report_seconds_ = SecondsSince(start);
  return absl::OkStatus();
}

Checkpointer::Actions Trainer::CheckpointActions(Saver& saver) {
  const auto begin = [this, &saver](bool overlap) {
    RETURN_IF_ERROR(model_.weights().Synchronize());
    RETURN_IF_ERROR(data_.Record(state_.manifest()));
    return saver.Begin(state_.manifest(), overlap);
  };
  const auto publish = [this, &saver]() -> absl::Status {
    RETURN_IF_ERROR(metrics_.Sync());
    ASSIGN_OR_RETURN(const int64_t step, saver.Publish());
    v1::JobEvent event;
    event.set_checkpoint_step(step);
    rank_.ReportOnRankZero(event);
    return absl::OkStatus();
  };
  return {.begin = begin,
          .written = [&saver] { return saver.written(); },
          .publish = publish};
}

absl::Status Trainer::Finish() {
  for (const std::string& line :
       rank_.job.dataset.DescribeWraps(data_.position()))
    rank_.LogOnRankZero(line);
  ASSIGN_OR_RETURN(v1::Manifest manifest,
                   RestoreBestStep(rank_, *optimizer_, state_));
  RETURN_IF_ERROR(EvaluateResult());
  RETURN_IF_ERROR(Summarize());
  RETURN_IF_ERROR(exporter_.Export(spec_, model_, std::move(manifest),
                                   /*writes=*/rank_.is_rank_zero()));
  RETURN_IF_ERROR(metrics_.Sync());
  if (rank_.job.model.architecture.quantization &&
      spec_.model().lora().merge()) {
    rank_.LogOnRankZero(absl::StrCat(
        "The adapter is merged, in ", spec_.output().dtype(),
        ", into the dequantised 4-bit weights of ",
        rank_.job.model.files->reference(), "; see ", kMergedBaseFile));
  }
  v1::Summary& summary = state_.summary();
  summary.set_peak_memory_bytes(std::max<int64_t>(
      summary.peak_memory_bytes(), rank_.device.PeakMemoryBytes()));
  return absl::OkStatus();
}

absl::Status Trainer::Summarize() {
  ProcessGroup& group = rank_.group;
  ASSIGN_OR_RETURN(
      const double peak_bytes,
      group.AllReduce(rank_.device.PeakMemoryBytes(), Reduction::kMax));
  ASSIGN_OR_RETURN(const double state_bytes,
                   group.AllReduce(optimizer_->state_bytes(), Reduction::kSum));
  v1::Summary& summary = state_.summary();
  summary.set_peak_memory_bytes(peak_bytes);
  summary.set_optimizer_state_bytes(state_bytes);
  const int64_t trained = CountElements(model_.parameters().all());
  summary.set_trainable_parameters(trained);
  summary.set_parameters(trained + CountElements(model_.parameters().frozen()));
  const int64_t rows = state_.manifest().rows();
  summary.set_packing_ratio(
      data_.packing().ratio.value_or(1.0 * summary.samples() / rows));
  summary.set_padding(data_.sampler().Padding(summary.tokens(), rows));
  const int copies = group.ranks() / model_.parameters().layout().shards;
  const int64_t fp32_bytes = copies * sizeof(float) * trained;
  summary.set_optimizer_fp32_state_bytes(optimizer_->states() * fp32_bytes);
  if (spec_.precision() == Precision::kBf16Mixed)
    summary.set_master_weight_bytes(fp32_bytes);
  return absl::OkStatus();
}

// Follows each change to the rest of the stream.
void Trainer::RecountSteps() {
  state_.SetTotalSteps(data_.CountSteps(
      {.steps = state_.step(), .tokens = state_.summary().tokens()}));
}

void Trainer::ReportTotalSteps() const {
  v1::JobEvent event;
  event.set_total_steps(state_.total_steps());
  rank_.ReportOnRankZero(event);
}

}  // namespace traind
