#ifndef WORKER_TRAIN_RANK_CONTEXT_H_
#define WORKER_TRAIN_RANK_CONTEXT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "traind/v1/worker_service.pb.h"
#include "worker/checkpoint/loader.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"
#include "worker/job/job.h"
#include "worker/train/reporter.h"

namespace traind {

// Holds what a rank has opened before it trains. All of it must outlive the
// training.
struct RankContext {
  bool is_rank_zero() const { return group.rank() == 0; }

  // These two are for news that all ranks know alike.
  void LogOnRankZero(const std::string& line) const {
    if (is_rank_zero()) reporter.Log(line);
  }
  void ReportOnRankZero(const v1::JobEvent& event) const {
    if (is_rank_zero()) reporter.Report(event);
  }

  const v1::RegisterResponse& assignment;
  // Has its data.
  Job& job;
  // Is null if the job starts from the beginning.
  const Checkpoint* checkpoint;
  Device& device;
  // Is the number of threads of a rank on a CPU.
  int threads;
  ProcessGroup& group;
  Reporter& reporter;
  // Lists the changes of the spec that take effect with this checkpoint.
  std::span<const v1::SpecChange> new_changes = {};
  // If a later change is recorded, this is its step. The ranks then save and
  // stop there, even if it is the job's last step under this spec.
  std::optional<int64_t> next_change = std::nullopt;
  // Moves a result that the changes have outdated, and returns true if it did.
  // All ranks call it once the weights have loaded, so a change that fails
  // before that leaves the result in its place. It may be null.
  std::function<absl::StatusOr<bool>(bool has_steps_left)>
      make_room_for_result = nullptr;
};

}  // namespace traind

#endif  // WORKER_TRAIN_RANK_CONTEXT_H_
