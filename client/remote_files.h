// A job's inputs and results, when the coordinator cannot use our files.
#ifndef CLIENT_REMOTE_FILES_H_
#define CLIENT_REMOTE_FILES_H_

#include <set>
#include <string>
#include "client/client.h"

namespace traind {

// Whether the coordinator sees this path as we do, and lets our jobs use it.
bool IsShared(const v1::GetServerResponse& server, const Path& path);

// Uploads the files that the coordinator could not read in place, and points
// the spec at the copies. `server_keys` name paths that are the server's
// already.
absl::Status UploadInputs(const Client& client,
                          const v1::GetServerResponse& server,
                          const std::set<std::string>& server_keys,
                          v1::JobSpec& spec);

// A local folder for the results of one of the coordinator's output folders.
class Mirror {
 public:
  explicit Mirror(Path folder) : folder_(std::move(folder)) {}

  // The coordinator's folder; empty if it mirrors none yet. Fails if files of
  // another origin, or of a job that has been deleted, are in the way.
  absl::StatusOr<std::string> FolderToResume(const Client& client) const;
  absl::Status SetOrigin(const std::string& output_dir) const;

  // `model/` appears whole or not at all.
  absl::Status Fetch(const Client& client, const v1::Job& job,
                     bool with_checkpoints) const;

 private:
  absl::StatusOr<std::string> Origin() const;
  absl::Status Occupied() const;
  Path origin_file() const { return folder_ / ".traind-origin"; }

  Path folder_;
};

}  // namespace traind

#endif  // CLIENT_REMOTE_FILES_H_
