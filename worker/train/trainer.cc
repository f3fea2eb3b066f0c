#include "worker/train/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/proto_json.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"
#include "worker/checkpoint/saver.h"
#include "worker/model/weights.h"
#include "worker/optim/schedule.h"
#include "worker/train/evaluate.h"
#include "worker/train/metrics_file.h"
#include "worker/train/notices.h"
#include "worker/train/stepper.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

using Clock = std::chrono::steady_clock;
using Reduction = ProcessGroup::Reduction;

constexpr int64_t kMaxSkipsInARow = 10;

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

// `from` may be a job's output folder, or the model in that.
std::string ParentJobOf(const Path& from) {
  if (!from.is_absolute()) return "";
  const OutputFolder parent(from.filename() == "model" ? from.parent_path()
                                                       : from);
  v1::Summary summary;
  FromJson(ReadFile(parent.summary()).value_or("{}"), summary).IgnoreError();
  return summary.job_id();
}

class Trainer : private RankContext {
 public:
  explicit Trainer(const RankContext& context)
      : RankContext(context),
        output_(assignment.output_dir()),
        staging_(output_.Staging(assignment.attempt())),
        spec_(inputs.spec()),
        model_(inputs.model().architecture, device,
               LayoutFor(spec_.trainer(), group)) {
    if (!spec_.trainer().has_micro_batch_size()) {
      spec_.mutable_trainer()->set_micro_batch_size(
          DefaultMicroBatch(spec_, device));
    }
  }

  absl::StatusOr<std::optional<v1::Summary>> Run() {
    if (leads()) {
      for (const std::string& line : inputs.Describe()) Announce(line);
      for (const std::string& line : Notices(inputs)) Announce(line);
    }
    RETURN_IF_ERROR(
        RequireSame(inputs.Checksum(), "data, configs or tokenizers"));
    ASSIGN_OR_RETURN(optimizer_,
                     Optimizer::Create(spec_.trainer(),
                                       {model_.parameters(), device,
                                        sharded() ? &group : nullptr},
                                       staging_));
    saver_.emplace(
        Saver::Context{output_, assignment.attempt(), group, *optimizer_});
    RETURN_IF_ERROR(checkpoint != nullptr ? Resume() : StartAfresh());
    summary_.set_job_id(assignment.job_id());
    if (had_model_ && (checkpoint == nullptr || step_ < summary_.steps())) {
      return Failure(
          output_.model().string(),
          " exists and would be overwritten; choose another --output-dir");
    }
    if (leads()) RETURN_IF_ERROR(OpenOutput());
    if (checkpoint == nullptr)
      RETURN_IF_ERROR(EvaluateHeldOut(/*trained=*/false));

    DeferStops();
    RETURN_IF_ERROR(RunSteps());
    if (step_ < summary_.steps()) return std::nullopt;
    AllowStops();

    RETURN_IF_ERROR(EvaluateHeldOut(/*trained=*/true));
    RETURN_IF_ERROR(Summarize());
    ASSIGN_OR_RETURN(const NamedTensors weights, optimizer_->GatherWeights());
    if (leads() && !had_model_) {
      RETURN_IF_ERROR(ExportModel(weights, inputs.model().export_files,
                                  staging_ / "model", output_.model()));
    }
    return summary_;
  }

 private:
  bool leads() const { return group.rank() == 0; }
  bool sharded() const { return spec_.trainer().shard_optimizer(); }

  // For what all ranks know alike.
  void Announce(const std::string& line) {
    if (leads()) reporter.Log(line);
  }

  // Each rank reads the files for itself.
  absl::Status RequireSame(uint32_t checksum, std::string_view what) {
    ASSIGN_OR_RETURN(const std::vector<double> all, group.AllGather(checksum));
    if (std::ranges::count(all, checksum) == group.ranks()) {
      return absl::OkStatus();
    }
    return Failure("the ranks read different ", what,
                   ", which changed while the job started; run it again");
  }

  absl::Status SetWeights() {
    const ModelSource& source = inputs.model();
    if (source.files == nullptr) {
      InitializeWeights(model_.parameters(), spec_.trainer().seed());
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(StoredTensors stored,
                     Annotate(ReadWeights(*source.files), "model.from"));
    RETURN_IF_ERROR(RequireSame(Checksum(stored), "weights"));
    return Annotate(LoadWeights(model_.parameters(), source.architecture.names,
                                std::move(stored)),
                    "model.from");
  }

  absl::Status StartAfresh() {
    RETURN_IF_ERROR(SetWeights());
    double ratio = 1;
    if (inputs.ratio_is_auto()) {
      const double own = inputs.ProfileRank(group.rank()).ratio;
      ASSIGN_OR_RETURN(const std::vector<double> least,
                       group.AllReduce(std::vector{own}, Reduction::kMin));
      ASSIGN_OR_RETURN(const std::vector<double> found, group.AllGather(own));
      ratio = least[0];
      summary_.mutable_rank_ratios()->Add(found.begin(), found.end());
      Announce(absl::StrCat("Packing ratio ", ratio, "; the ranks found ",
                            absl::StrJoin(found, ", ")));
    }
    packing_ = inputs.Packing(ratio);
    summary_.set_packing_ratio(packing_.ratio.value_or(0));
    summary_.set_steps(inputs.CountSteps(packing_));
    parent_job_id_ = ParentJobOf(spec_.model().from());
    return absl::OkStatus();
  }

  absl::Status Resume() {
    RETURN_IF_ERROR(
        Annotate(LoadCheckpoint(*checkpoint, inputs.model().architecture.names,
                                *optimizer_),
                 checkpoint->folder.string()));
    const v1::Manifest& saved = checkpoint->manifest;
    step_ = saved.step();
    summary_ = saved.summary();
    rows_ = saved.rows();
    skipped_in_a_row_ = saved.skipped_in_a_row();
    parent_job_id_ = saved.parent_job_id();
    packing_ = inputs.Packing(summary_.packing_ratio());
    planner_state_ = inputs.RestorePlanner(saved.stream());
    const auto& skipped = saved.stream().skipped().positions();
    skipped_positions_.assign(skipped.begin(), skipped.end());
    Announce(had_model_
                 ? "The job had finished; its model is left as it is"
                 : "Loaded the checkpoint " + checkpoint->folder.string());
    if (inputs.weights_changed() && step_ < summary_.steps()) {
      summary_.set_steps(
          inputs.CountSteps(packing_, planner_state_,
                            {.steps = step_, .tokens = summary_.tokens()}));
      Announce(absl::StrCat("The sources' new weights hold from sample ",
                            planner_state_.position, " of the stream"));
    }
    if (saved.spec().eval().max_tokens() != spec_.eval().max_tokens()) {
      Announce(
          "Warning: eval.max_tokens has changed, so the losses before and "
          "after training may be of different samples");
    }
    return absl::OkStatus();
  }

  absl::Status OpenOutput() {
    if (!had_model_) {
      RETURN_IF_ERROR(
          WriteFileAtomically(staging_ / "spec", FormatSpec(spec_)));
      RETURN_IF_ERROR(RenameDurably(staging_ / "spec", output_.spec()));
    }
    // The coordinator lacks the steps whose reports died with their rank.
    v1::JobEvent event;
    const auto report = [&](const v1::StepMetrics& metrics) {
      *event.mutable_metrics() = metrics;
      reporter.Report(event);
    };
    ASSIGN_OR_RETURN(metrics_file_,
                     MetricsFile::Rewind(output_.metrics(), staging_, step_,
                                         assignment.reported_step(), report));
    if (step_ > 0 || assignment.reported_step() > 0) {
      event.mutable_resumed()->set_step(step_);
      event.mutable_resumed()->set_previous_step(assignment.reported_step());
      reporter.Report(event);
    }
    return absl::OkStatus();
  }

  absl::Status EvaluateHeldOut(bool trained) {
    const int64_t tokens_per_batch =
        int64_t{spec_.trainer().micro_batch_size()} *
        spec_.data().max_seq_len();
    for (const Source& source : inputs.dataset().held_out()) {
      ASSIGN_OR_RETURN(const double loss,
                       Evaluate(model_, source, spec_.eval().max_tokens(),
                                tokens_per_batch, group));
      v1::HeldOutLoss& entry = (*summary_.mutable_eval())[source.spec().name()];
      trained ? entry.set_after(loss) : entry.set_before(loss);
      if (trained && !std::isfinite(loss)) return Diverged();
      Announce(absl::StrFormat("Held-out loss of %s: %.4f",
                               source.spec().name(), loss));
    }
    return absl::OkStatus();
  }

  // No later step would reveal what the last one did.
  absl::Status CheckTrainedModel() {
    TokenBatch batch;
    batch.Append(inputs.dataset().At(0).Read(), /*key=*/0);
    const double loss = model_.Evaluate(batch).sum().item<double>();
    return std::isfinite(loss) ? absl::OkStatus() : Diverged();
  }

  static absl::Status Diverged() {
    return Failure(
        "training diverged: the trained model's loss is not finite; lower "
        "trainer.learning_rate");
  }

  // Up to the last step, or the one at which the ranks are told to stop.
  absl::Status RunSteps() {
    v1::JobEvent event;
    event.set_total_steps(summary_.steps());
    if (leads()) reporter.Report(event);
    BatchLoader loader(inputs, packing_, group.rank(),
                       spec_.trainer().micro_batch_size(), planner_state_);
    const v1::CheckpointSpec& when = spec_.checkpoint();
    Clock::time_point last_save = Clock::now();
    const auto poll = [&] {
      return Orders{.stop = ToldToStop(),
                    .save = absl::FromChrono(Clock::now() - last_save) >=
                            DurationOf(when.every()),
                    .writing = !saver_->written()};
    };
    for (bool last = step_ == summary_.steps(); !last;) {
      ASSIGN_OR_RETURN(const Orders orders, TakeStep(loader, poll));
      if (step_ == summary_.steps()) RETURN_IF_ERROR(CheckTrainedModel());
      last = orders.stop || step_ == summary_.steps();
      const bool save =
          last || orders.save ||
          (when.has_every_steps() && step_ % when.every_steps() == 0);
      if (saver_->pending() && (save || !orders.writing))
        RETURN_IF_ERROR(Publish());
      if (!save) continue;
      RETURN_IF_ERROR(BeginSave(/*overlap=*/!last));
      last_save = Clock::now();
    }
    return saver_->pending() ? Publish() : absl::OkStatus();
  }

  absl::StatusOr<Orders> TakeStep(BatchLoader& loader,
                                  absl::FunctionRef<Orders()> poll) {
    const Clock::time_point start = Clock::now();
    StepBatch batch = loader.Next();
    const Stepper stepper{spec_.trainer(), model_, *optimizer_, group};
    ++step_;
    ASSIGN_OR_RETURN(
        StepResult result,
        stepper.Step(batch,
                     LearningRate(spec_.trainer(), step_, summary_.steps()),
                     poll));
    planner_state_ = std::move(batch.planner_state);
    rows_ += result.rows;
    v1::JobEvent event;
    v1::StepMetrics& metrics = *event.mutable_metrics() = result.metrics;
    metrics.set_step(step_);
    metrics.set_padding(inputs.Padding(metrics.tokens(), result.rows));
    metrics.set_step_seconds(
        std::chrono::duration<double>(Clock::now() - start).count());
    if (metrics.skipped()) {
      std::ranges::copy(batch.positions,
                        std::back_inserter(skipped_positions_));
      RETURN_IF_ERROR(CountSkip(step_));
    } else {
      skipped_in_a_row_ = 0;
    }
    AddToSummary(metrics);
    if (leads()) {
      RETURN_IF_ERROR(metrics_file_->Append(metrics));
      reporter.Report(event);
    }
    return result.orders;
  }

  absl::Status BeginSave(bool overlap) {
    RETURN_IF_ERROR(inputs.dataset().CheckUnchanged());
    v1::Manifest manifest;
    manifest.set_step(step_);
    manifest.set_job_id(assignment.job_id());
    manifest.set_attempt(assignment.attempt());
    manifest.set_parent_job_id(parent_job_id_);
    *manifest.mutable_submitted_spec() =
        checkpoint != nullptr ? checkpoint->manifest.submitted_spec()
                              : assignment.spec();
    *manifest.mutable_spec() = spec_;
    manifest.set_threads(threads);
    *manifest.mutable_summary() = summary_;
    manifest.set_rows(rows_);
    manifest.set_skipped_in_a_row(skipped_in_a_row_);
    manifest.set_model_crc32c(inputs.model().checksum);
    *manifest.mutable_stream() =
        inputs.RecordStream(planner_state_, skipped_positions_);
    return saver_->Begin(std::move(manifest), overlap);
  }

  absl::Status Publish() {
    if (leads()) RETURN_IF_ERROR(metrics_file_->Sync());
    ASSIGN_OR_RETURN(const int64_t step, saver_->Publish());
    v1::JobEvent event;
    event.set_checkpoint_step(step);
    if (leads()) reporter.Report(event);
    return absl::OkStatus();
  }

  absl::Status CountSkip(int64_t step) {
    summary_.set_skipped_steps(summary_.skipped_steps() + 1);
    if (++skipped_in_a_row_ < std::min(kMaxSkipsInARow, summary_.steps())) {
      Announce(absl::StrCat("Warning: skipped step ", step,
                            ", whose loss or gradient is not finite"));
      return absl::OkStatus();
    }
    return Failure(
        "training diverged: the loss or gradient has not been finite since "
        "step ",
        step - skipped_in_a_row_ + 1, "; lower trainer.learning_rate");
  }

  void AddToSummary(const v1::StepMetrics& step) {
    v1::Summary& sum = summary_;
    sum.set_samples(sum.samples() + step.samples());
    sum.set_replay_samples(sum.replay_samples() + step.replay_samples());
    sum.set_tokens(sum.tokens() + step.tokens());
    sum.set_trained_tokens(sum.trained_tokens() + step.trained_tokens());
    sum.set_replay_trained_tokens(sum.replay_trained_tokens() +
                                  step.replay_trained_tokens());
    sum.set_train_seconds(sum.train_seconds() + step.step_seconds());
  }

  absl::Status Summarize() {
    ASSIGN_OR_RETURN(
        const std::vector<double> peak,
        group.AllReduce(std::vector{1.0 * device.PeakMemoryBytes()},
                        Reduction::kMax));
    summary_.set_peak_memory_bytes(peak[0]);
    summary_.set_parameters(model_.parameters().CountElements());
    summary_.set_packing_ratio(
        packing_.ratio.value_or(1.0 * summary_.samples() / rows_));
    summary_.set_padding(inputs.Padding(summary_.tokens(), rows_));
    ASSIGN_OR_RETURN(
        const std::vector<double> state,
        group.AllReduce(std::vector{1.0 * optimizer_->state_bytes()},
                        Reduction::kSum));
    summary_.set_optimizer_state_bytes(state[0]);
    const int64_t fp32_bytes =
        (sharded() ? 1 : group.ranks()) * sizeof(float) * summary_.parameters();
    summary_.set_optimizer_fp32_state_bytes(optimizer_->states() * fp32_bytes);
    if (model_.parameters().layout().precision == Precision::kBf16Mixed) {
      summary_.set_master_weight_bytes(fp32_bytes);
    }
    return absl::OkStatus();
  }

  const OutputFolder output_;
  const Path staging_;
  // At the attempt's start.
  const bool had_model_ = Exists(output_.model());
  // The inputs' spec, with the default that depends on the device.
  v1::JobSpec spec_;
  Decoder model_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<Saver> saver_;
  std::optional<MetricsFile> metrics_file_;

  // The rest is what a checkpoint's manifest keeps.
  int64_t step_ = 0;
  PlanOptions packing_{};
  PlannerState planner_state_;
  v1::Summary summary_;
  int64_t rows_ = 0;
  int64_t skipped_in_a_row_ = 0;
  std::vector<int64_t> skipped_positions_;
  std::string parent_job_id_;
};

}  // namespace

absl::StatusOr<std::optional<v1::Summary>> Train(const RankContext& context) {
  const std::string& precision = context.inputs.spec().trainer().precision();
  if (precision != "fp32" && !context.device.SupportsBf16()) {
    return BadSpec(
        "trainer.precision: ", precision,
        " needs a GPU of compute capability 8.0 or later; set it to fp32");
  }
  return Trainer(context).Run();
}

}  // namespace traind
