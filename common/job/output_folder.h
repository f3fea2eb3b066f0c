#ifndef COMMON_JOB_OUTPUT_FOLDER_H_
#define COMMON_JOB_OUTPUT_FOLDER_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

inline constexpr char kManifestFile[] = "manifest.json";
inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kAdapterConfigFile[] = "adapter_config.json";

// Whether the folder itself is a model or an adapter.
inline bool HoldsModel(const Path& folder) {
  return Exists(folder / kConfigFile) || Exists(folder / kAdapterConfigFile);
}

// Where a job's results go.
//
// An attempt prepares all that it publishes in its staging folder, and prunes
// by moving things there. Only the coordinator makes that folder, and it takes
// away those of earlier attempts. So their ranks can change nothing, even
// while no coordinator runs.
class OutputFolder {
 public:
  struct Log {
    int attempt, rank;
  };

  explicit OutputFolder(Path root) : root_(std::move(root)) {}
  // That of which `path` is the model or the adapter; else `path` itself.
  static OutputFolder Around(const Path& path);

  const Path& root() const { return root_; }
  Path model() const { return root_ / "model"; }
  Path adapter() const { return root_ / "adapter"; }
  // What the job has made: its model, unless there is only an adapter.
  Path result() const {
    return Exists(adapter()) && !Exists(model()) ? adapter() : model();
  }
  Path spec() const { return root_ / "spec.yaml"; }
  Path metrics() const { return root_ / "metrics.jsonl"; }
  Path summary() const { return root_ / "summary.json"; }
  Path logs() const { return root_ / "logs"; }
  Path tensorboard() const { return root_ / "tensorboard"; }
  Path checkpoints() const { return root_ / "checkpoints"; }
  // That of the checkpoint which the result was made from.
  Path manifest() const { return root_ / kManifestFile; }
  // All that a job writes.
  std::vector<Path> Contents() const {
    return {model(), adapter(),     spec(),     metrics(),    summary(),
            logs(),  checkpoints(), manifest(), tensorboard()};
  }
  Path RankLog(int attempt, int rank) const;
  Path Checkpoint(int64_t step, int attempt) const;
  Path Staging(int attempt) const;

  // By attempt, and then by rank.
  std::vector<Log> ListLogs() const;
  // The newest first.
  std::vector<Path> ListCheckpoints() const;
  // Of a path that that lists.
  static int64_t StepOf(const Path& checkpoint);

  // INVALID_ARGUMENT if a job here would overwrite files that traind did not
  // write, or if it holds a model and no checkpoint that tells whose that is.
  absl::Status CheckUsable() const;

  // Creates the folder, and makes the caller its only coordinator for as long
  // as it holds the result.
  absl::StatusOr<File> Lock() const;
  // For rank 0, whose attempt may outlive its coordinator's lock.
  absl::StatusOr<File> LockAttempt(int attempt) const;
  // INVALID_ARGUMENT if someone holds either lock.
  absl::Status CheckUnlocked() const;

  // These two need the lock. The first fences out all earlier attempts, and
  // returns the new one's number, which is above theirs and above `previous`.
  absl::StatusOr<int> BeginAttempt(int previous) const;
  absl::Status EndAttempts() const;

 private:
  Path lock() const { return root_ / ".traind.lock"; }

  Path root_;
};

}  // namespace traind

#endif  // COMMON_JOB_OUTPUT_FOLDER_H_
