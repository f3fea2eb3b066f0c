#ifndef COMMON_OUTPUT_FOLDER_H_
#define COMMON_OUTPUT_FOLDER_H_

#include <utility>

#include "common/file.h"
#include "common/status.h"

namespace traind {

// Where a job's results go.
class OutputFolder {
 public:
  explicit OutputFolder(Path root) : root_(std::move(root)) {}

  const Path& root() const { return root_; }
  Path model() const { return root_ / "model"; }
  Path spec() const { return root_ / "spec.yaml"; }
  Path metrics() const { return root_ / "metrics.jsonl"; }
  Path summary() const { return root_ / "summary.json"; }
  Path logs() const { return root_ / "logs"; }
  Path RankLog(int attempt, int rank) const;

  // INVALID_ARGUMENT if a job here would overwrite a trained model, or files
  // that traind did not write. What an unfinished job left is no obstacle.
  absl::Status CheckUsable() const;

  // Makes the caller the only writer for as long as it holds the result.
  absl::StatusOr<File> Lock() const;

  // Creates and locks the folder, and clears what an unfinished job left.
  absl::StatusOr<File> Claim() const;

 private:
  Path lock() const { return root_ / ".traind.lock"; }

  Path root_;
};

}  // namespace traind

#endif  // COMMON_OUTPUT_FOLDER_H_
