#ifndef WORKER_TRAIN_JOB_INPUTS_H_
#define WORKER_TRAIN_JOB_INPUTS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/dataset.h"
#include "worker/model/flops.h"
#include "worker/model/model_source.h"
#include "worker/packing/planner.h"
#include "worker/packing/profile.h"

namespace traind {

// A spec with what it names loaded. Training, `trainctl plan` and
// `trainctl data` all plan from this, so they cannot disagree.
class JobInputs {
 public:
  // Opens the model; LoadData must follow. `spec` is complete, and its
  // resources are settled. With a `checkpoint`, they fail unless the job can go
  // on from that. `rules` are for what the files of earlier jobs name.
  static absl::StatusOr<std::unique_ptr<JobInputs>> Open(
      v1::JobSpec spec, const Notify& notify,
      const v1::Manifest* checkpoint = nullptr,
      const v1::PathRules* rules = nullptr);
  absl::Status LoadData(const Notify& notify,
                        const v1::Manifest* checkpoint = nullptr);
  absl::Status FetchWeights() {
    return Annotate(model_.FetchWeights(), "model.from");
  }

  // With the defaults that depend on the model and the data filled in.
  const v1::JobSpec& spec() const { return spec_; }
  const ModelSource& model() const { return model_; }
  const Dataset& dataset() const { return dataset_; }
  const FlopCounts& flops() const { return flops_; }

  // Nothing may be reading the stream meanwhile.
  void SetReplayShare(int64_t position, double share) {
    dataset_.SetReplayShare(position, share);
  }
  // Of `model.from`.
  const Ancestor& parent() const { return parent_; }

  // Since the checkpoint.
  bool weights_changed() const { return weights_changed_; }

  // Of the model's config, the tokenizer and every source's tokens.
  uint32_t Checksum() const;

  // The results refer to this object.
  Lengths OneEpoch() const;
  // Endless unless the spec counts epochs.
  Lengths WholeJob() const;

  // For people, a line a source.
  std::vector<std::string> Describe() const {
    const int64_t samples = WholeJob().count;
    return dataset_.Describe(samples == kEndless ? 0 : samples);
  }

  bool ratio_is_auto() const;
  Profile ProfileRank(int rank) const;
  // `auto_ratio` is used only if the ratio is `auto`.
  PlanOptions Packing(double auto_ratio) const;
  // All of the job's, if it has come as far as `state`, in these steps and
  // tokens.
  int64_t CountSteps(const PlanOptions& packing, const PlannerState& state = {},
                     PlanTotals done = {}) const;

  // Those of a step's rows that fall to this rank.
  std::vector<Row> RowsOf(int rank, std::vector<Row> rows) const;

  // Sets the manifest's stream and what the model has seen. The stream's
  // skipped positions stay as they are.
  void RecordStream(const PlannerState& state, v1::Manifest& manifest) const;
  PlannerState RestorePlanner(const v1::StreamState& stream) const;

  // The unfilled share of `rows` rows that hold `tokens`.
  double Padding(int64_t tokens, int64_t rows) const;

 private:
  JobInputs() = default;
  absl::Status FindAncestors(const v1::JobSpec& spec,
                             const v1::Manifest* checkpoint,
                             const v1::PathRules* rules);
  absl::Status CheckHeldOut() const;
  Lengths StreamOf(int64_t count) const;

  v1::JobSpec spec_;
  ModelSource model_;
  FlopCounts flops_;
  Ancestor parent_;
  History seen_before_;
  History inherited_;
  Dataset dataset_;
  bool weights_changed_ = false;
};

}  // namespace traind

#endif  // WORKER_TRAIN_JOB_INPUTS_H_
