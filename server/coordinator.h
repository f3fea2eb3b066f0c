#ifndef SERVER_COORDINATOR_H_
#define SERVER_COORDINATOR_H_

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "server/launch/launcher_options.h"
#include "server/rpc/rpc_server.h"

namespace traind {

// Each field holds traind's flag, or group of flags, of the same name.
struct CoordinatorFlags {
  RpcServer::Options rpc;
  std::optional<int> http_port;
  std::string state_dir, shared_dir;
  std::vector<std::string> data_roots;
  std::string token_file;
  std::string upload_quota = "200GiB";
  std::vector<std::string> user_slots;
  std::optional<int> max_priority, max_evictions;
  std::string retention_age, retention_size;
  LauncherOptions launcher;
};

// Runs the coordinator until it gets SIGINT or SIGTERM. Call it before any
// thread has started, because every thread must inherit its signal mask.
absl::Status RunCoordinator(const CoordinatorFlags& flags);

}  // namespace traind

#endif  // SERVER_COORDINATOR_H_
