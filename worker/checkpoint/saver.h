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
#include "worker/optim/optimizer.h"

namespace traind {

// Writes an attempt's checkpoints, one at a time. All ranks make the same
// calls: Begin after a step, and Publish at the same or a later one.
class Saver {
 public:
  // What it refers to must outlive the saver.
  struct Context {
    const OutputFolder& output;
    int attempt;
    ProcessGroup& group;
    Optimizer& optimizer;
    // By name: what makes a checkpoint load as a model, or as an adapter.
    std::map<std::string, std::string> model_files;
  };

  explicit Saver(Context context) : context_(std::move(context)) {}

  // Takes this rank's share of the weights and the state, after which training
  // may go on. With `overlap`, and if memory allows, it only copies them, and
  // another thread writes them. Paged state always goes straight to its file.
  absl::Status Begin(v1::Manifest manifest, bool overlap);

  bool pending() const { return written_.valid(); }
  // Whether Publish would not have to wait for this rank's files.
  bool written() const;

  // Renames the checkpoint into place, and prunes. Returns its step once that
  // is done. A save that an error ends leaves the earlier checkpoints as they
  // were.
  absl::StatusOr<int64_t> Publish();

 private:
  Path Staged() const;
  bool saves_adapter() const { return manifest_.spec().model().has_lora(); }
  std::string WeightsFileName(int rank) const;
  NamedTensors ShareOfWeights(int rank) const;
  absl::Status Stage(bool overlap);
  absl::Status GatherEntries();
  absl::Status AddModelFiles();
  absl::Status Commit();
  absl::Status Explain(const absl::Status& status) const;

  const Context context_;
  v1::Manifest manifest_;
  // The weights, and then the state if this rank has any to write.
  std::vector<PartFile> parts_;
  // Their destructors wait for threads that use the others.
  std::future<absl::Status> written_;
  std::future<void> pruned_;
};

}  // namespace traind

#endif  // WORKER_CHECKPOINT_SAVER_H_
