#ifndef WORKER_OBJECTIVE_OBJECTIVE_H_
#define WORKER_OBJECTIVE_OBJECTIVE_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/spec/resolved_spec.h"
#include "traind/v1/job.pb.h"
#include "worker/job/step_batch.h"
#include "worker/model/decoder.h"
#include "worker/model/frozen_model.h"
#include "worker/objective/preference_batch.h"
#include "worker/objective/reference_log_probs.h"

namespace traind {

// Holds what an objective may use. All of it must outlive the objective.
struct ObjectiveContext {
  const ResolvedSpec& spec;
  // Is the model in training.
  const Decoder& model;
  PreferenceScorer scorer;
  // Must have all that Objective::NeedsReferenceFor has asked for.
  const ReferenceLogProbs& reference;
  // The first is null unless RunsStartingModel holds, and the second unless the
  // job distils.
  const FrozenModel* starting_model = nullptr;
  const FrozenModel* teacher = nullptr;
};

// Turns the model's log-probabilities into a loss and its gradient.
//
// A step's loss is a sum over all micro-batches and ranks, divided once by a
// count over all of them. An objective therefore gives only sums, so that no
// result depends on how a step is split. No method of a step may wait for the
// device.
class Objective {
 public:
  virtual ~Objective() = default;

  // Comes before a step's micro-batches. All ranks call it, and it may run
  // forward passes and collectives.
  virtual absl::Status BeginStep(const StepBatch& /*batch*/) {
    return absl::OkStatus();
  }

  // Runs one micro-batch forward and backward, which adds the gradient of its
  // summed loss to the model's gradients. It returns sum_count() doubles on the
  // device: the summed loss, and then whatever the metrics are made of.
  //
  // With sharded weights, it must run the same passes for every micro-batch,
  // and an empty one must give gradients of zero.
  virtual at::Tensor ForwardBackward(const MicroBatch& micro_batch,
                                     TrainOptions options) const = 0;
  virtual int64_t sum_count() const = 0;

  // Returns this rank's part of the number that the summed loss is divided by.
  virtual double Divisor(const StepBatch& batch) const = 0;

  // Sets the objective's own metrics from the sums over all ranks. `metrics`
  // already has the step's `loss` and its counts of samples and tokens.
  virtual void WriteMetrics(std::span<const double> sums,
                            v1::StepMetrics& metrics) const = 0;

  // Only preference objectives define the next three. Each of the first two
  // takes the preferences of a whole step, or a group of held-out ones.
  //
  // Returns the examples whose log-probabilities under the starting model it
  // will look up.
  virtual std::vector<Example> NeedsReferenceFor(
      std::span<const Example> /*preferences*/) const {
    return {};
  }
  // Returns their sums on the host, without training. All ranks call it.
  virtual absl::StatusOr<at::Tensor> Evaluate(
      std::span<const Example> /*preferences*/) {
    return absl::InternalError("this objective takes no preferences");
  }
  // Turns the total of such sums into the score of a held-out set.
  virtual v1::Score ScoreOf(std::span<const double> /*sums*/) const {
    return {};
  }
};

// Returns the objective that the spec asks for, from the table in objectives.h.
std::unique_ptr<Objective> CreateObjective(const ObjectiveContext& context);

}  // namespace traind

#endif  // WORKER_OBJECTIVE_OBJECTIVE_H_
