#ifndef WORKER_NODE_H_
#define WORKER_NODE_H_

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

struct Node {
  int index = 0;
  int ranks = 1;
  Path output_dir;
  int attempt = 0;
  // Holds each rank's arguments that come before its `--rank`.
  std::vector<std::string> rank_arguments;
};

// Is a pod's first process. It starts its ranks with their logs in the output
// folder, and passes SIGTERM on. Returns the exit code of the first that fails,
// which for a signal is 128 more than its number.
absl::StatusOr<int> RunNode(const Node& node);

}  // namespace traind

#endif  // WORKER_NODE_H_
