#include "worker/train/trainer.h"

#include <ATen/ops/zeros.h>
#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/proto_json.h"
#include "common/spec/yaml.h"

#include "worker/model/decoder.h"
#include "worker/model/weights.h"
#include "worker/optim/optimizer.h"
#include "worker/optim/schedule.h"
#include "worker/train/batch_loader.h"
#include "worker/train/evaluate.h"
#include "worker/train/notices.h"

namespace traind {
namespace {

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

class Trainer : private RankContext {
 public:
  explicit Trainer(const RankContext& context)
      : RankContext(context),
        spec_(inputs.spec()),
        model_(inputs.model().architecture, device,
               LayoutFor(spec_.trainer(), group)) {
    if (!spec_.trainer().has_micro_batch_size()) {
      spec_.mutable_trainer()->set_micro_batch_size(
          DefaultMicroBatch(spec_, device));
    }
  }

  absl::StatusOr<v1::Summary> Run() {
    if (leads()) {
      for (const std::string& line : inputs.Describe()) Announce(line);
      for (const std::string& line : Notices(inputs)) Announce(line);
    }
    RETURN_IF_ERROR(
        RequireSame(inputs.Checksum(), "data, configs or tokenizers"));
    RETURN_IF_ERROR(SetWeights());
    ASSIGN_OR_RETURN(optimizer_,
                     Optimizer::Create(spec_.trainer(),
                                       {model_.parameters(), device,
                                        sharded() ? &group : nullptr},
                                       output.root()));
    ASSIGN_OR_RETURN(const PlanOptions packing, ChoosePacking());
    summary_.set_steps(inputs.CountSteps(packing));
    if (leads()) {
      RETURN_IF_ERROR(WriteFileAtomically(output.spec(), FormatSpec(spec_)));
      ASSIGN_OR_RETURN(metrics_file_, File::Open(output.metrics(),
                                                 O_WRONLY | O_CREAT | O_TRUNC));
    }
    RETURN_IF_ERROR(EvaluateHeldOut(/*trained=*/false));
    RETURN_IF_ERROR(RunSteps(packing));
    RETURN_IF_ERROR(EvaluateHeldOut(/*trained=*/true));
    RETURN_IF_ERROR(CheckTrainedModel());
    RETURN_IF_ERROR(Summarize(packing));
    ASSIGN_OR_RETURN(const NamedTensors weights, optimizer_->GatherWeights());
    if (leads()) {
      RETURN_IF_ERROR(
          ExportModel(weights, inputs.model().export_files, output.model()));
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

  absl::StatusOr<PlanOptions> ChoosePacking() {
    if (!inputs.ratio_is_auto()) return inputs.Packing(/*auto_ratio=*/1);
    const double own = inputs.ProfileRank(group.rank()).ratio;
    ASSIGN_OR_RETURN(const std::vector<double> least,
                     group.AllReduce(std::vector{own}, Reduction::kMin));
    ASSIGN_OR_RETURN(const std::vector<double> found, group.AllGather(own));
    summary_.mutable_rank_ratios()->Add(found.begin(), found.end());
    Announce(absl::StrCat("Packing ratio ", least[0], "; the ranks found ",
                          absl::StrJoin(found, ", ")));
    return inputs.Packing(least[0]);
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
      Announce(absl::StrFormat("Held-out loss of %s: %.4f",
                               source.spec().name(), loss));
    }
    return absl::OkStatus();
  }

  // No later step would reveal what the last one did.
  absl::Status CheckTrainedModel() {
    TokenBatch batch;
    batch.Append(inputs.dataset().At(0).Read(), /*key=*/0);
    double losses = model_.Evaluate(batch).sum().item<double>();
    for (const auto& [name, loss] : summary_.eval()) losses += loss.after();
    if (std::isfinite(losses)) return absl::OkStatus();
    return Failure(
        "training diverged: the trained model's loss is not finite; lower "
        "trainer.learning_rate");
  }

  absl::Status RunSteps(const PlanOptions& packing) {
    using Clock = std::chrono::steady_clock;
    v1::JobEvent event;
    event.set_total_steps(summary_.steps());
    if (leads()) reporter.Report(event);
    BatchLoader loader(inputs, packing, group.rank(),
                       spec_.trainer().micro_batch_size());
    for (int64_t step = 1; step <= summary_.steps(); ++step) {
      const Clock::time_point start = Clock::now();
      v1::StepMetrics& metrics = *event.mutable_metrics();
      metrics.set_step(step);
      RETURN_IF_ERROR(ComputeGradients(loader.Next(), metrics));
      RETURN_IF_ERROR(Update(metrics));
      metrics.set_step_seconds(
          std::chrono::duration<double>(Clock::now() - start).count());
      AddToSummary(metrics);
      if (!leads()) continue;
      RETURN_IF_ERROR(metrics_file_->Write(ToJson(metrics) + "\n"));
      reporter.Report(event);
    }
    return absl::OkStatus();
  }

  // Leaves the gradient of the summed loss of all ranks in the rank's shard.
  absl::Status ComputeGradients(const StepBatch& batch,
                                v1::StepMetrics& metrics) {
    const std::vector<at::Tensor> buckets =
        model_.parameters().OfBuckets(&Bucket::gradients);
    for (const at::Tensor& bucket : buckets) bucket.zero_();
    const at::Tensor loss =
        at::zeros({}, at::device(device.place()).dtype(at::kDouble));
    for (const TokenBatch& micro_batch : batch.micro_batches) {
      loss.add_(model_.Train(micro_batch).sum(at::kDouble));
    }
    RETURN_IF_ERROR(sharded() ? group.ReduceToShards(buckets)
                              : group.AllReduce(buckets, Reduction::kSum));

    // An order to stop rides here, as it reaches the ranks at different steps.
    std::vector<double> sums = {loss.item<double>(),
                                told_to_stop() ? 1.0 : 0.0};
    sums.insert(sums.end(), {1.0 * batch.rows, 1.0 * batch.samples,
                             1.0 * batch.replay_samples, 1.0 * batch.tokens,
                             1.0 * batch.trained_tokens,
                             1.0 * batch.replay_trained_tokens});
    ASSIGN_OR_RETURN(sums, group.AllReduce(sums, Reduction::kSum));
    auto next = sums.begin();
    const double loss_sum = *next++;
    if (*next++ > 0) {
      return absl::CancelledError(
          absl::StrCat("a rank was told to stop during step ", metrics.step()));
    }
    const int64_t rows = *next++;
    metrics.set_samples(*next++);
    metrics.set_replay_samples(*next++);
    metrics.set_tokens(*next++);
    metrics.set_trained_tokens(*next++);
    metrics.set_replay_trained_tokens(*next++);
    metrics.set_loss(loss_sum / metrics.trained_tokens());
    metrics.set_padding(inputs.Padding(metrics.tokens(), rows));
    rows_ += rows;
    return absl::OkStatus();
  }

  // The division by the trained tokens and the clipping are one factor, which
  // the optimizer applies as it reads the gradients.
  absl::Status Update(v1::StepMetrics& metrics) {
    ASSIGN_OR_RETURN(const GradientNorms norms, optimizer_->MeasureGradients());
    double scale = 1.0 / metrics.trained_tokens();
    const double norm = scale * norms.total;
    metrics.set_grad_norm(norm);
    metrics.set_learning_rate(
        LearningRate(spec_.trainer(), metrics.step(), summary_.steps()));
    // All ranks have the same norm and loss, so they skip together.
    metrics.set_skipped(!std::isfinite(norm) || !std::isfinite(metrics.loss()));
    if (metrics.skipped()) return CountSkip(metrics.step());
    skipped_in_a_row_ = 0;
    const double limit = spec_.trainer().max_grad_norm();
    if (limit > 0) scale *= std::min(1.0, limit / (norm + 1e-6));
    return optimizer_->Step(metrics.learning_rate(), scale, norms);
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

  absl::Status Summarize(const PlanOptions& packing) {
    ASSIGN_OR_RETURN(
        const std::vector<double> peak,
        group.AllReduce(std::vector{1.0 * device.PeakMemoryBytes()},
                        Reduction::kMax));
    summary_.set_peak_memory_bytes(peak[0]);
    summary_.set_parameters(model_.parameters().CountElements());
    summary_.set_packing_ratio(
        packing.ratio.value_or(1.0 * summary_.samples() / rows_));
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

  // The inputs' spec, with the default that depends on the device.
  v1::JobSpec spec_;
  Decoder model_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<File> metrics_file_;
  v1::Summary summary_;
  int64_t rows_ = 0;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace

absl::StatusOr<v1::Summary> Train(const RankContext& context) {
  const std::string& precision = context.inputs.spec().trainer().precision();
  if (precision != "fp32" && !context.device.SupportsBf16()) {
    return BadSpec(
        "trainer.precision: ", precision,
        " needs a GPU of compute capability 8.0 or later; set it to fp32");
  }
  return Trainer(context).Run();
}

}  // namespace traind
