// Moves a job's inputs and results when the coordinator cannot use the client's
// files.
#ifndef CLIENT_REMOTE_FILES_H_
#define CLIENT_REMOTE_FILES_H_

#include <map>
#include <set>
#include <string>
#include <vector>
#include "client/client.h"

namespace traind {

// Returns true if the coordinator sees the same file at `path` as the client,
// and lets this user's jobs use it.
bool IsShared(const v1::GetServerResponse& server, const Path& path);

// Maps the files of an upload to the coordinator's folder that holds them.
using UploadedPaths = std::map<std::vector<Path>, Path>;

// Uploads the files that the coordinator cannot read in place, and points the
// spec at the copies. `server_keys` lists the keys whose paths are on the
// server already. With `uploaded`, several jobs read their common files once.
absl::Status UploadInputs(const Client& client,
                          const v1::GetServerResponse& server,
                          const std::set<std::string>& server_keys,
                          v1::JobSpec& spec, UploadedPaths* uploaded = nullptr);

// A mirror is a local folder that receives the results from one of the
// coordinator's output folders.
class Mirror {
 public:
  explicit Mirror(Path folder) : folder_(std::move(folder)) {}

  // Returns the coordinator's folder that this one mirrors, or an empty string
  // if there is none yet. It fails if the folder holds files of another origin
  // or of a deleted job.
  absl::StatusOr<std::string> FolderToResume(const Client& client) const;
  // Records which of the coordinator's folders this one mirrors.
  absl::Status SetOrigin(const std::string& output_dir) const;

  // Downloads the job's results. `model/` appears whole or not at all.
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
