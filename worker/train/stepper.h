#ifndef WORKER_TRAIN_STEPPER_H_
#define WORKER_TRAIN_STEPPER_H_

#include <cstdint>

#include "common/base/status.h"
#include "traind/v1/job.pb.h"
#include "worker/dist/process_group.h"
#include "worker/model/decoder.h"
#include "worker/optim/optimizer.h"
#include "worker/train/batch_loader.h"
#include "worker/train/phase_clock.h"

namespace traind {

// What ranks learn at different times, and must act on at the same step. Each
// holds for all ranks if it holds for one.
struct ControlFlags {
  bool stop = false;
  bool save = false;
  // The files of the pending checkpoint are still being written.
  bool writing = false;
};

struct StepResult {
  // Without `step`, `padding`, the whole step's time and the rates.
  v1::StepMetrics metrics;
  int64_t rows = 0;
  double flops = 0;
  ControlFlags orders;
};

// One optimizer step. All ranks take it together.
struct Stepper {
  // `poll` gives this rank's orders, once its gradients are ready. A step whose
  // loss or gradient is not finite changes nothing.
  //
  // The host waits for the device only once, when it stops the clock at the
  // end. The new weights may still be arriving; see Optimizer::AwaitWeights.
  absl::StatusOr<StepResult> Step(const StepBatch& batch, double learning_rate,
                                  absl::FunctionRef<ControlFlags()> poll) const;

  const v1::TrainerSpec& trainer;
  Decoder& model;
  Optimizer& optimizer;
  ProcessGroup& group;
  PhaseClock& clock;
};

}  // namespace traind

#endif  // WORKER_TRAIN_STEPPER_H_
