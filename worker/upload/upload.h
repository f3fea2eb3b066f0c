#ifndef WORKER_UPLOAD_UPLOAD_H_
#define WORKER_UPLOAD_UPLOAD_H_

#include <memory>

#include "common/base/status.h"
#include "traind/v1/job.pb.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/hub/model_files.h"

namespace traind {

// Carries out `output.upload` for one attempt, on rank 0. Errors do not name
// that key.
class JobUpload {
 public:
  // Checks that the destination can be written, and holds nothing of another
  // job. With `upload_checkpoints`, it fetches a checkpoint that is newer than
  // the output folder's. `assignment` must outlive the upload, and `notify`
  // must be thread-safe.
  static absl::StatusOr<std::unique_ptr<JobUpload>> Open(
      const v1::RegisterResponse& assignment, const Notify& notify);
  virtual ~JobUpload() = default;

  // Fetches the bucket's copy of a checkpoint above `whole_step`, as the output
  // folder's have proved to be damaged.
  virtual absl::Status FetchAgain(int64_t /*whole_step*/) {
    return absl::OkStatus();
  }
  // Is called once the job's model and data have loaded.
  virtual absl::Status BeginTraining() { return absl::OkStatus(); }
  // Fails if the destination has a result that would never be replaced.
  virtual absl::Status CheckRoomForResult() { return absl::OkStatus(); }
  // Says that a checkpoint has been published. It returns at once.
  virtual void NoteCheckpoint() {}

  // Finish and GiveUp end the attempt. Finish sends the result, and sets
  // `uploaded_to`.
  virtual absl::Status Finish(v1::Summary& summary) = 0;
  // Returns once the newest checkpoint is sent. No more steps may follow.
  virtual absl::Status Pause() { return absl::OkStatus(); }
  // Is for a job whose spec has to be corrected.
  virtual void GiveUp() {}
};

}  // namespace traind

#endif  // WORKER_UPLOAD_UPLOAD_H_
