#ifndef WORKER_CHECKPOINT_SAVER_H_
#define WORKER_CHECKPOINT_SAVER_H_

#include <cstdint>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/checkpoint/part_file.h"
#include "worker/dist/process_group.h"
#include "worker/model/export.h"
#include "worker/model/weight_store.h"
#include "worker/optim/optimizer.h"

namespace traind {

// Writes an attempt's checkpoints, one at a time. All ranks must make the same
// calls: Begin after a step, and Publish after the same step or a later one.
class Saver {
 public:
  // The objects that a Context refers to must outlive the Saver.
  struct Context {
    const OutputFolder& output;
    int attempt;
    ProcessGroup& group;
    WeightStore& weights;
    Optimizer& optimizer;
    // Maps file names to contents, for the extra files that let a checkpoint be
    // loaded as a model or as an adapter.
    std::map<std::string, std::string> model_files;
    // Holds the model's tensors that are not trained but copied, such as a
    // vision tower's.
    StoredTensors other_weights;
  };

  explicit Saver(Context context) : context_(std::move(context)) {}

  // Saves this rank's part of the weights and the optimizer state. Training may
  // go on once it returns. If `overlap` is set and memory allows, it only
  // copies them to host memory, and a background thread writes the files. Paged
  // optimizer state is always written directly.
  absl::Status Begin(v1::Manifest manifest, bool overlap);

  bool pending() const { return written_.valid(); }
  // Returns true if a save is pending and Publish would not have to wait for
  // this rank's files.
  bool written() const;

  // Waits for all ranks' files, renames the checkpoint into place, prunes old
  // checkpoints and returns the step. A save that fails leaves the earlier
  // checkpoints as they were.
  absl::StatusOr<int64_t> Publish();

 private:
  Path Staged() const;
  bool saves_adapter() const { return manifest_.spec().model().has_lora(); }
  std::string WeightsFileName(int rank) const;
  std::vector<int> WritersOfWeights() const;
  WeightStream OwnWeights() const;
  absl::Status Stage(bool overlap);
  absl::Status GatherEntries();
  absl::Status AddModelFiles();
  absl::Status Commit();
  absl::Status Explain(const absl::Status& status) const;

  const Context context_;
  v1::Manifest manifest_;
  // Holds this rank's weights file, and then its optimizer file if it has one.
  std::vector<PartFile> parts_;
  // These come last, because their destructors wait for threads that use the
  // other members.
  std::future<absl::Status> written_;
  std::future<void> pruned_;
};

}  // namespace traind

#endif  // WORKER_CHECKPOINT_SAVER_H_
