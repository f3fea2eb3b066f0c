#ifndef SERVER_FILES_UPLOADS_H_
#define SERVER_FILES_UPLOADS_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "server/files/state_folder.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

// Keeps the files that users have uploaded. Each file is stored once for each
// user, as a blob that is named by its digest. A tree is a folder of hard links
// to blobs, under the names that a job expects. This class is thread-safe.
class Uploads {
 public:
  // `quota` limits the bytes that each user may store.
  Uploads(StateFolder state, int64_t quota)
      : state_(std::move(state)), quota_(quota) {}

  // Stores one file. `read` gives its next bytes, and returns false at its end.
  // The file is kept only if it arrives whole.
  absl::Status Receive(const std::string& user, const v1::UploadEntry& file,
                       absl::FunctionRef<bool(std::string&)> read);

  bool HasRoom(const std::string& user, int64_t bytes);

  // Returns the tree that holds the request's files, or else the digests of the
  // files that are still missing.
  absl::StatusOr<v1::StageUploadResponse> Stage(
      const std::string& user, const v1::StageUploadRequest& request);

  // Removes the user's blobs and trees that were last sent or staged before
  // `time` and are not in use.
  void Sweep(const std::string& user, absl::Time time,
             absl::FunctionRef<bool(const Path& tree)> in_use);

 private:
  int64_t& UsedBy(const std::string& user)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Reserve(const std::string& user, int64_t bytes);
  absl::Status Plant(const std::string& user,
                     const v1::StageUploadRequest& request,
                     const Path& tree) const;

  const StateFolder state_;
  const int64_t quota_;

  absl::Mutex mutex_;
  // Counts each user's bytes, including uploads that are under way. A user's
  // entry is made at the first upload.
  std::map<std::string, int64_t> used_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_FILES_UPLOADS_H_
