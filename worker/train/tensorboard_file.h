#ifndef WORKER_TRAIN_TENSORBOARD_FILE_H_
#define WORKER_TRAIN_TENSORBOARD_FILE_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/job/output_folder.h"
#include "common/job/step_values.h"

namespace traind {

// One attempt's TensorBoard events.
class TensorBoardFile {
 public:
  // Takes back what earlier attempts wrote from `first_step` on.
  static absl::StatusOr<TensorBoardFile> Create(const OutputFolder& output,
                                                int attempt,
                                                int64_t first_step);

  absl::Status Append(int64_t step, const std::vector<StepValue>& values);
  absl::Status Sync() { return file_.Sync(); }

 private:
  explicit TensorBoardFile(File file) : file_(std::move(file)) {}

  File file_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_TENSORBOARD_FILE_H_
