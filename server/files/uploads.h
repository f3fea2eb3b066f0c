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

// The files that users have sent. Each is stored once for its user, under its
// digest; a tree is a folder of hard links to them. Thread-safe.
class Uploads {
 public:
  // `quota` is in bytes, for each user.
  Uploads(StateFolder state, int64_t quota)
      : state_(std::move(state)), quota_(quota) {}

  // `read` gives the file's next bytes, or false at the end. The file is kept
  // only if it is whole.
  absl::Status Receive(const std::string& user, const v1::UploadEntry& file,
                       absl::FunctionRef<bool(std::string&)> read);

  bool HasRoom(const std::string& user, int64_t bytes);

  absl::StatusOr<v1::StageUploadResponse> Stage(
      const std::string& user, const v1::StageUploadRequest& request);

  // Removes what was last sent or staged before `time`, and is not in use.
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
  // With the files under way. A user's entry is made at the first upload.
  std::map<std::string, int64_t> used_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_FILES_UPLOADS_H_
