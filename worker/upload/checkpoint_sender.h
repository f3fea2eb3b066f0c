#ifndef WORKER_UPLOAD_CHECKPOINT_SENDER_H_
#define WORKER_UPLOAD_CHECKPOINT_SENDER_H_

#include <cstdint>
#include <set>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "worker/upload/claim.h"
#include "worker/upload/prefix.h"

namespace traind {

// Copies an output folder's checkpoints to the bucket from a thread of its own,
// newest first, and prunes those in the bucket. A checkpoint that the folder
// loses before its turn is never sent. If sending fails, it warns, and tries
// again at the next checkpoint.
class CheckpointSender {
 public:
  // The references must outlive this object.
  CheckpointSender(const UploadPrefix& destination, const Claim& claim,
                   OutputFolder output, int keep);
  // Cancels the bucket's requests, unless Finish was called.
  ~CheckpointSender();

  // Says that the folder has a new checkpoint. It returns at once.
  void Wake();

  // Returns once the bucket has the newest checkpoint, or with `all`, every
  // one.
  absl::Status Finish(bool all);

 private:
  struct Parcel;

  void SendUntilClosed();
  void Close();
  // Returns false if nothing was left to send.
  absl::StatusOr<bool> SendNext(bool only_newest);
  absl::StatusOr<std::vector<Parcel>> Pack(const std::vector<Path>& own,
                                           const Path& checkpoint) const;
  absl::Status Send(const Parcel& parcel, bool is_newest);
  absl::Status SendCompanions(int64_t step) const;
  absl::Status Prune(int64_t newest_step) const;
  absl::Status Delete(const StoredCheckpoint& checkpoint) const;

  const UploadPrefix& to_;
  const Claim& claim_;
  const OutputFolder output_;
  const int keep_;
  // Holds the checkpoints that the bucket has, or that cannot be sent.
  std::set<Path> done_;
  absl::Mutex mutex_;
  bool woken_ ABSL_GUARDED_BY(mutex_) = true;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace traind

#endif  // WORKER_UPLOAD_CHECKPOINT_SENDER_H_
