#include "worker/train/attempt.h"

#include "absl/strings/cord.h"
#include "worker/model/vocabulary.h"
#include "worker/train/sizing.h"
#include "worker/train/trainer.h"

namespace traind {
namespace {

std::string_view CauseOf(const c10::Error& error) {
  const std::string_view all = error.what_without_backtrace();
  return all.substr(0, all.find('\n'));
}

absl::Status OutOfMemory(const Sizing& sizing, const c10::Error& error) {
  if (sizing.rows_at_once == 1) {
    return Failure("out of memory with one row at a time (", CauseOf(error),
                   "); try trainer.recompute, a paged optimizer, more ranks, "
                   "trainer.shard_weights or model.quantize, and see "
                   "`trainctl plan`");
  }
  const int rows = sizing.rows_at_once / 2;
  absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat("out of memory with a micro-batch of ", sizing.rows_at_once,
                   " rows; restarting with ", rows));
  status.SetPayload(kMicroBatchLimit, absl::Cord(absl::StrCat(rows)));
  return status;
}

}  // namespace

absl::StatusOr<std::optional<v1::Summary>> RunAttempt(
    const RankContext& rank, std::optional<Capacity> capacity) {
  const ResolvedSpec& spec = rank.job.spec;
  const v1::Manifest* saved =
      rank.checkpoint != nullptr ? &rank.checkpoint->manifest : nullptr;
  if (saved != nullptr)
    RETURN_IF_ERROR(
        UntieAsInCheckpoint(rank.checkpoint->folder, rank.job.model));
  ASSIGN_OR_RETURN(const Sizing sizing,
                   SizeJob(rank.job, saved, capacity,
                           rank.assignment.micro_batch_limit(), rank.group));
  if (sizing.dp_shard_size)
    rank.job.spec = spec.WithShardedWeights(*sizing.dp_shard_size);
  ASSIGN_OR_RETURN(
      const DeviceMesh mesh,
      rank.group.CreateMesh(sizing.dp_shard_size.value_or(spec.ranks())));
  // A checkpoint of a full model has all weights that a step needs, so none are
  // downloaded unless the export copies some.
  ModelSource& source = rank.job.model;
  if (saved == nullptr || source.architecture.frozen ||
      !source.architecture.names.other_parts.empty())
    RETURN_IF_ERROR(Annotate(source.FetchWeights(), "model.from"));
  std::optional<Trainer> trainer;
  try {
    return trainer.emplace(rank, sizing, mesh).Train();
  } catch (const c10::OutOfMemoryError& error) {
    if (trainer) return OutOfMemory(sizing, error);
    return Failure("out of memory for the weights and their gradients (",
                   CauseOf(error),
                   "); see what else uses it, trainer.shard_weights, and "
                   "`trainctl plan`");
  }
}

}  // namespace traind
