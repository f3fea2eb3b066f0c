#ifndef WORKER_TRAIN_REFERENCES_H_
#define WORKER_TRAIN_REFERENCES_H_

#include <cstdint>
#include <optional>

#include "common/base/status.h"
#include "worker/objective/objective.h"
#include "worker/train/data_pipeline.h"
#include "worker/train/rank_context.h"

namespace traind {

// Holds what an objective compares the model in training with: a teacher, the
// starting model, and that model's log-probabilities of the preferences.
//
// All ranks call Load and then Precompute, between RestoreStart and
// RestoreCheckpoint. Both fail if a model differs from the one that the
// manifest records.
class References {
 public:
  // The references must outlive this. `model` is the one in training.
  References(const RankContext& rank, Decoder& model, DeviceMesh mesh,
             int64_t tokens_per_batch);

  absl::Status Load(v1::Manifest& manifest);
  // Is valid after Load.
  ObjectiveContext ContextFor(const ResolvedSpec& spec) const;

  // Computes the log-probabilities that the job's next `steps` steps and its
  // evaluations need, apart from those that the output folder has already.
  absl::Status Precompute(const Objective& objective, const DataPipeline& data,
                          int64_t steps, v1::Manifest& manifest);

 private:
  // Fetches the starting model's weights, and records or checks their checksum.
  absl::Status FetchStart(v1::Manifest& manifest);
  absl::StatusOr<FrozenModel> LoadBeside(const ModelSource& source) const;
  absl::Status ReadStored(const v1::Manifest& manifest);
  // Gives the model in training the weights that it started with.
  absl::Status ReloadStart(v1::Manifest& manifest);
  absl::Status Compute(std::span<const Example> preferences);
  absl::Status Save() const;
  uint64_t seed() const { return rank_.job.spec.trainer().seed(); }

  const RankContext& rank_;
  Decoder& model_;
  const DeviceMesh mesh_;
  const PreferenceScorer scorer_;
  std::optional<FrozenModel> teacher_, starting_model_;
  ReferenceLogProbs log_probs_;
  bool start_is_checked_ = false;
};

}  // namespace traind

#endif  // WORKER_TRAIN_REFERENCES_H_
