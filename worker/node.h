#ifndef WORKER_NODE_H_
#define WORKER_NODE_H_

#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/system/process.h"

namespace traind {

struct Node {
  int index = 0;
  int ranks = 1;
  Path output_dir;
  int attempt = 0;
  // Holds each rank's arguments that come before its `--rank`.
  std::vector<std::string> rank_arguments;
  // The ranks get these variables in addition to the node's.
  std::map<std::string, std::string> environment;
};

// Hears what happens on a node, for a cluster that would not pass it on.
class NodeObserver {
 public:
  virtual ~NodeObserver() = default;

  // Is called once no signal can be missed. After an error, no rank starts.
  virtual absl::Status OnStart() { return absl::OkStatus(); }
  // Is called before the ranks are told to stop.
  virtual void OnSignal(int /*signal*/) {}
  virtual void OnExit(int /*rank*/, ExitStatus /*exit*/,
                      bool /*out_of_memory*/) {}
  // Is called about once a second. If it returns true, the ranks are killed.
  virtual bool IsOver() { return false; }
};

// Is the first process of a pod or of a Slurm node. It starts its ranks with
// their logs in the output folder, and sends them SIGTERM when it gets that
// signal, SIGINT or SIGUSR1. Returns the exit code of the first that fails,
// which for a signal is 128 more than its number.
absl::StatusOr<int> RunNode(const Node& node, NodeObserver& observer);
absl::StatusOr<int> RunNode(const Node& node);

}  // namespace traind

#endif  // WORKER_NODE_H_
