#ifndef WORKER_TRAIN_STEPPER_H_
#define WORKER_TRAIN_STEPPER_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "traind/v1/job.pb.h"
#include "worker/device/phase_clock.h"
#include "worker/dist/process_group.h"
#include "worker/job/step_batch.h"
#include "worker/model/decoder.h"
#include "worker/objective/objective.h"
#include "worker/optim/optimizer.h"
#include "worker/train/control_flags.h"

namespace traind {

// Describes a step of all ranks together.
struct StepResult {
  // Lacks `step`, `padding`, the time of the whole step and the rates.
  v1::StepMetrics metrics;
  int64_t rows = 0;
  double flops = 0;
  ControlFlags flags;
};

// Turns one batch into one update of the weights. All ranks step together.
class Stepper {
 public:
  struct Options {
    bool recompute = false;
    // A norm of 0 turns the clipping off.
    double max_grad_norm = 0;
    double neftune_noise_alpha = 0;
  };

  // The references must outlive the stepper.
  Stepper(Options options, const Decoder& model, Objective& objective,
          Optimizer& optimizer, ProcessGroup& group, PhaseClock& clock)
      : options_(options),
        model_(model),
        objective_(objective),
        optimizer_(optimizer),
        group_(group),
        clock_(clock) {}

  // `poll` gives this rank's flags, and is called once its gradients are ready.
  // A step whose loss or gradient is not finite changes nothing.
  //
  // The host waits for the device only once, when it stops the clock at the
  // end, unless the model has experts. The new weights may still be arriving;
  // see WeightStore::Synchronize.
  absl::StatusOr<StepResult> Step(const StepBatch& batch, double learning_rate,
                                  absl::FunctionRef<ControlFlags()> poll);

 private:
  absl::StatusOr<at::Tensor> ComputeGradients(const StepBatch& batch,
                                              RouterStats& router_stats);

  const Options options_;
  const Decoder& model_;
  Objective& objective_;
  Optimizer& optimizer_;
  ProcessGroup& group_;
  PhaseClock& clock_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_STEPPER_H_
