#ifndef COMMON_JOB_SLURM_FOLDER_H_
#define COMMON_JOB_SLURM_FOLDER_H_

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/system/process.h"
#include "traind/v1/slurm.pb.h"

namespace traind {

// Is the folder through which the coordinator and the nodes of one Slurm job
// talk. The coordinator writes a request into it, so that neither a secret nor
// a spec's text passes through Slurm or a shell. The nodes answer with notes,
// because Slurm knows only how a whole job ended.
//
// A note is never seen in part. Most are empty files whose names say it all.
class SlurmFolder {
 public:
  struct Notes {
    // Holds the id of the Slurm job that has claimed the request.
    std::string claimant;
    // Holds the nodes that have begun to start their ranks.
    std::set<int> started;
    std::map<int, ExitStatus> exits;
    // Holds the ranks that the kernel has killed for memory.
    std::set<int> out_of_memory;
    // Holds the signals that have reached any node.
    std::set<int> signals;
    // Says why a node has given up, if one has.
    std::string failure;
    // Counts the folder's files, so it changes with each new note.
    int files = 0;
  };

  explicit SlurmFolder(Path root) : root_(std::move(root)) {}

  const Path& root() const { return root_; }
  Path script() const { return root_ / "batch.sh"; }
  // Holds what Slurm, the script and the nodes' first processes print.
  Path log() const { return root_ / "slurm.log"; }
  // The first Slurm job to start creates this file with its id. Any other job
  // for the same request then ends at once.
  Path claim() const { return root_ / "claim"; }

  // Makes the folder, which only its owner can enter.
  absl::Status WriteRequest(const v1::SlurmNodeRequest& request) const;
  absl::StatusOr<v1::SlurmNodeRequest> ReadRequest() const;
  // Removes the request. A node that has not noted its start by then starts no
  // ranks, and the other nodes kill theirs.
  void Revoke() const;
  bool IsRevoked() const;

  absl::Status NoteStart(int node) const;
  absl::Status NoteSignal(int signal) const;
  absl::Status NoteExit(int rank, ExitStatus exit, bool out_of_memory) const;
  absl::Status NoteFailure(int node, std::string_view message) const;
  // Adds the folder's notes to `notes`. None is ever taken back, so a read that
  // fails changes nothing.
  void ReadNotes(Notes& notes) const;

 private:
  Path request() const { return root_ / "request"; }
  absl::Status Note(const std::string& name) const;

  Path root_;
};

}  // namespace traind

#endif  // COMMON_JOB_SLURM_FOLDER_H_
