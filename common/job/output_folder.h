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

// Returns true if the folder itself is a model or an adapter.
inline bool HoldsModel(const Path& folder) {
  return Exists(folder / kConfigFile) || Exists(folder / kAdapterConfigFile);
}

// Gives the layout and the locks of the folder that holds a job's results.
//
// An attempt prepares everything that it publishes in its own staging folder,
// and it prunes old files by moving them there. Only the coordinator makes a
// staging folder, and it removes those of earlier attempts. The ranks of an
// earlier attempt can therefore change nothing, even while no coordinator runs.
class OutputFolder {
 public:
  struct Log {
    int attempt, rank;
  };

  explicit OutputFolder(Path root) : root_(std::move(root)) {}
  // Returns the output folder whose model or adapter is at `path`. Any other
  // path is taken to be an output folder itself.
  static OutputFolder Around(const Path& path);

  const Path& root() const { return root_; }
  Path model() const { return root_ / "model"; }
  Path adapter() const { return root_ / "adapter"; }
  // Returns the job's model, or its adapter if there is only an adapter.
  Path result() const {
    return Exists(adapter()) && !Exists(model()) ? adapter() : model();
  }
  Path spec() const { return root_ / "spec.yaml"; }
  Path metrics() const { return root_ / "metrics.jsonl"; }
  Path summary() const { return root_ / "summary.json"; }
  Path logs() const { return root_ / "logs"; }
  Path tensorboard() const { return root_ / "tensorboard"; }
  Path checkpoints() const { return root_ / "checkpoints"; }
  // This file is the manifest of the checkpoint from which the result was made.
  Path manifest() const { return root_ / kManifestFile; }
  // These two hold what the starting model wrote for `replay.generate`, and how
  // likely it finds the answers of the job's preferences.
  Path generated_replay() const { return root_ / "generated_replay.jsonl"; }
  Path reference_log_probs() const { return root_ / "reference_log_probs.bin"; }
  // Holds copies of the small files that the job read.
  Path kept_inputs() const { return root_ / "kept_inputs"; }
  // Holds hard links to the models of other jobs that this one needs again.
  Path kept_models() const { return root_ / "kept_models"; }
  // These two exist once the job has been resumed with another length, rate or
  // schedule. The second holds each result that the job has since replaced.
  Path spec_changes() const { return root_ / "spec_changes.json"; }
  Path earlier_results() const { return root_ / "earlier_results"; }
  // Returns every entry that a job writes into the folder.
  std::vector<Path> Contents() const {
    return {model(),
            adapter(),
            spec(),
            metrics(),
            summary(),
            logs(),
            checkpoints(),
            manifest(),
            tensorboard(),
            generated_replay(),
            reference_log_probs(),
            kept_inputs(),
            kept_models(),
            spec_changes(),
            earlier_results()};
  }
  Path RankLog(int attempt, int rank) const;
  Path Checkpoint(int64_t step, int attempt) const;
  Path Staging(int attempt) const;

  // Lists the ranks' logs, sorted by attempt and then by rank.
  std::vector<Log> ListLogs() const;
  // Lists the checkpoints, newest first.
  std::vector<Path> ListCheckpoints() const;
  // Returns the step of a checkpoint that ListCheckpoints has listed.
  static int64_t StepOf(const Path& checkpoint);

  // Returns INVALID_ARGUMENT if a job here would overwrite files that traind
  // did not write. It does the same if the folder holds a model but no
  // checkpoint that tells which job made it.
  absl::Status CheckUsable() const;

  // Creates the folder. The caller is its only coordinator for as long as it
  // keeps the returned file.
  absl::StatusOr<File> Lock() const;
  // Takes the lock of one attempt. Rank 0 holds it, because an attempt may
  // outlive its coordinator and that coordinator's lock.
  absl::StatusOr<File> LockAttempt(int attempt) const;
  // Returns INVALID_ARGUMENT if anyone holds the lock of the folder or of an
  // attempt.
  absl::Status CheckUnlocked() const;

  // Ends all earlier attempts and prepares a new one. Returns its number, which
  // is above theirs and above `previous`. The caller must hold the folder's
  // lock.
  absl::StatusOr<int> BeginAttempt(int previous) const;
  // Removes every staging folder, so that no attempt can publish anything more.
  // The caller must hold the folder's lock.
  absl::Status EndAttempts() const;

 private:
  Path lock() const { return root_ / ".traind.lock"; }

  Path root_;
};

}  // namespace traind

#endif  // COMMON_JOB_OUTPUT_FOLDER_H_
