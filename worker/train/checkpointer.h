#ifndef WORKER_TRAIN_CHECKPOINTER_H_
#define WORKER_TRAIN_CHECKPOINTER_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/train/control_flags.h"

namespace traind {

// Decides after which steps a checkpoint is begun and published. A checkpoint
// is written beside the following steps, and is published at the first step at
// which every rank's files are complete. All ranks make the same calls.
class Checkpointer {
 public:
  using Clock = std::chrono::steady_clock;

  // These do the work, as the methods of Saver with the same names do.
  struct Actions {
    std::function<absl::Status(bool overlap)> begin;
    std::function<bool()> written;
    std::function<absl::Status()> publish;
    std::function<Clock::time_point()> now = Clock::now;
  };

  Checkpointer(v1::CheckpointSpec spec, Actions actions)
      : spec_(std::move(spec)), actions_(std::move(actions)) {}

  // Returns this rank's `save` and `writing` flags. Clocks and disks differ
  // between the ranks, so the flags must be combined before anything is done.
  ControlFlags Poll() const;

  // Acts on the combined `flags` of a step. After the attempt's `last` step it
  // always saves, and returns only when that checkpoint is published.
  absl::Status AfterStep(int64_t step, ControlFlags flags, bool last);

 private:
  absl::Status Publish();

  const v1::CheckpointSpec spec_;
  const Actions actions_;
  Clock::time_point last_save_ = actions_.now();
  bool pending_ = false;
};

}  // namespace traind

#endif  // WORKER_TRAIN_CHECKPOINTER_H_
