#ifndef WORKER_TRAIN_REMOTE_STORAGE_H_
#define WORKER_TRAIN_REMOTE_STORAGE_H_

#include <memory>
#include <optional>

#include "common/base/status.h"
#include "traind/v1/checkpoint.pb.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/dist/process_group.h"
#include "worker/train/reporter.h"
#include "worker/upload/upload.h"

namespace traind {

// Does a rank's part in a job's s3:// inputs and its `output.upload`. All ranks
// make the calls below, in this order. The training reports through this
// object, which so learns of each checkpoint.
class RemoteStorage : public Reporter {
 public:
  using Outcome = absl::StatusOr<std::optional<v1::Summary>>;

  // The references must outlive this object.
  RemoteStorage(const v1::RegisterResponse& assignment, ProcessGroup& group,
                Reporter& reporter)
      : assignment_(assignment), group_(group), reporter_(reporter) {}

  // May bring a checkpoint into the output folder.
  absl::Status OpenUpload();
  // Does so again, if the folder's checkpoints above `whole_step` are damaged.
  absl::Status FetchAgain(int64_t whole_step);
  // Gives all ranks the same versions of the objects. `checkpoint` may be null.
  absl::Status PinInputs(const v1::Manifest* checkpoint);
  absl::Status BeginTraining();
  // Fails if the upload could not take another result. Only rank 0 calls it.
  absl::Status CheckRoomForResult();
  // Returns the attempt's outcome, once what it has to upload is there.
  Outcome Finish(Outcome outcome);

  void Report(v1::JobEvent event) override;
  absl::Status AwaitCheckpointCopies() override;

 private:
  Notify LogLine() {
    return [this](const std::string& line) { Log(line); };
  }

  const v1::RegisterResponse& assignment_;
  ProcessGroup& group_;
  Reporter& reporter_;
  // Only rank 0 has one.
  std::unique_ptr<JobUpload> upload_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_REMOTE_STORAGE_H_
