#include "worker/train/restore.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "worker/model/weights.h"
#include "worker/optim/state_file.h"

namespace traind {
namespace {

absl::Status RequireSame(ProcessGroup& group, uint32_t checksum,
                         std::string_view what) {
  ASSIGN_OR_RETURN(const std::vector<double> all, group.AllGather(checksum));
  if (std::ranges::count(all, checksum) == group.ranks())
    return absl::OkStatus();
  return Failure("the ranks read different ", what,
                 ", which changed while the job started; run it again");
}

// Loads the weights of `model.from`, and returns their checksum.
absl::StatusOr<uint32_t> LoadBase(const RankContext& rank,
                                  const Parameters& parameters) {
  const ModelSource& source = rank.job.model;
  const uint32_t checksum = Checksum(source.weights);
  RETURN_IF_ERROR(RequireSame(rank.group, checksum, "weights"));
  if (rank.checkpoint != nullptr &&
      checksum != rank.checkpoint->manifest.base_crc32c()) {
    return Failure(
        "model.from: the weights under the adapter have changed since the "
        "job's checkpoint; put them back, or run a new job with another "
        "--output-dir");
  }
  RETURN_IF_ERROR(Annotate(LoadSource(source, parameters), "model.from"));
  return checksum;
}

absl::Status LoadParent(const RankContext& rank, Optimizer& optimizer,
                        TrainState& state) {
  const ModelSource& source = rank.job.model;
  const Ancestor& parent = rank.job.lineage.parent;
  if (parent.checkpoint == parent.model && !parent.model.empty()) {
    RETURN_IF_ERROR(
        Annotate(VerifyShare({parent.checkpoint, parent.manifest}, rank.group),
                 "model.from: " + parent.model.string()));
  }
  ASSIGN_OR_RETURN(const uint32_t checksum,
                   LoadBase(rank, optimizer.context().parameters));
  if (source.architecture.frozen) state.manifest().set_base_crc32c(checksum);
  if (source.adapter) {
    rank.LogOnRankZero(
        source.architecture.frozen
            ? "Going on with the adapter in model.from"
            : "The adapter in model.from is merged into its base model");
  }
  const bool keeps_state = rank.job.spec.trainer().keep_optimizer_state();
  if (!parent.manifest_folder.empty()) {
    rank.LogOnRankZero(
        absl::StrCat("The model is that of job ", parent.manifest.job_id(),
                     " after step ", parent.manifest.step(),
                     keeps_state ? ", with its optimizer state" : ""));
  }
  if (!keeps_state) return absl::OkStatus();
  return Annotate(LoadOptimizer(parent.checkpoint, optimizer),
                  "trainer.keep_optimizer_state");
}

}  // namespace

absl::StatusOr<TrainState> RestoreStart(const RankContext& rank,
                                        Optimizer& optimizer) {
  RETURN_IF_ERROR(RequireSame(rank.group, ChecksumOfInputs(rank.job),
                              "data, configs or tokenizers"));
  const ModelSource& source = rank.job.model;
  const Parameters& parameters = optimizer.context().parameters;
  if (rank.checkpoint != nullptr) {
    // A checkpoint holds only the weights that are trained.
    if (source.architecture.frozen)
      RETURN_IF_ERROR(LoadBase(rank, parameters).status());
    return TrainState(rank.checkpoint->manifest);
  }
  TrainState state;
  state.manifest().set_parent_job_id(rank.job.lineage.parent.manifest.job_id());
  *state.manifest().mutable_submitted_spec() = rank.assignment.spec();
  if (source.files == nullptr || source.architecture.frozen)
    InitializeWeights(parameters, rank.job.spec.trainer().seed());
  if (source.files != nullptr)
    RETURN_IF_ERROR(LoadParent(rank, optimizer, state));
  return state;
}

absl::Status RestoreCheckpoint(const RankContext& rank, Optimizer& optimizer) {
  if (rank.checkpoint == nullptr) return absl::OkStatus();
  return Annotate(LoadCheckpoint(*rank.checkpoint,
                                 rank.job.model.architecture.names, optimizer),
                  rank.checkpoint->folder.string());
}

absl::StatusOr<v1::Manifest> RestoreBestStep(const RankContext& rank,
                                             Optimizer& optimizer,
                                             TrainState& state) {
  const int64_t step = state.summary().best_step();
  if (step == 0 || step == state.step()) return state.manifest();
  const Notify notify = [&](const std::string& line) {
    rank.reporter.Log(line);
  };
  ASSIGN_OR_RETURN(const std::optional<Checkpoint> best,
                   FindCheckpoint(OutputFolder(rank.assignment.output_dir()),
                                  rank.assignment.attempt(), rank.group, notify,
                                  {.only_step = step}));
  if (!best) {
    rank.LogOnRankZero(
        absl::StrCat("Warning: the best checkpoint, of step ", step,
                     ", is gone; the model is that of the last step"));
    state.summary().clear_best_step();
    return state.manifest();
  }
  RETURN_IF_ERROR(
      LoadCheckpoint(*best, rank.job.model.architecture.names, optimizer));
  return best->manifest;
}

}  // namespace traind
