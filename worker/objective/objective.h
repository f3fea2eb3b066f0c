#ifndef WORKER_OBJECTIVE_OBJECTIVE_H_
#define WORKER_OBJECTIVE_OBJECTIVE_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <vector>

#include "common/spec/resolved_spec.h"
#include "traind/v1/job.pb.h"
#include "worker/job/step_batch.h"
#include "worker/model/decoder.h"

namespace traind {

// Turns the model's log-probabilities into a loss and its gradient.
//
// A step's loss is a sum over all micro-batches and ranks, divided once by a
// count over all of them. An objective therefore gives only sums, so that no
// result depends on how a step is split. No method may wait for the device.
class Objective {
 public:
  virtual ~Objective() = default;

  // Runs one micro-batch forward and backward, which adds the gradient of its
  // summed loss to the model's gradients. The result is passed on to Sums.
  // With sharded weights, it must run the same passes for every micro-batch,
  // and one that is TokenBatch::Filler must give gradients of zero.
  virtual at::Tensor ForwardBackward(const Decoder& model,
                                     const TokenBatch& micro_batch,
                                     const TrainOptions& options) const = 0;

  // Returns this rank's part of the number that the summed loss is divided by.
  virtual double Divisor(const StepBatch& batch) const = 0;

  // Returns this rank's part of the sums that the metrics are made of, as
  // doubles on `device`. The first is the summed loss. Every rank returns
  // equally many, even if it had no micro-batch and `outputs` is empty.
  virtual at::Tensor Sums(const StepBatch& batch,
                          const std::vector<at::Tensor>& outputs,
                          c10::Device device) const = 0;

  // Sets the objective's own metrics from the sums over all ranks. `metrics`
  // already has the step's `loss` and its counts of samples and tokens.
  virtual void WriteMetrics(std::span<const double> sums,
                            v1::StepMetrics& metrics) const = 0;
};

// Returns the objective that `spec` asks for, from the table in objectives.h.
std::unique_ptr<Objective> CreateObjective(const ResolvedSpec& spec);

}  // namespace traind

#endif  // WORKER_OBJECTIVE_OBJECTIVE_H_
