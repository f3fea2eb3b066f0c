#ifndef WORKER_DIST_COLLECTIVE_ERROR_H_
#define WORKER_DIST_COLLECTIVE_ERROR_H_

#include <string_view>

#include "absl/strings/match.h"
#include "common/status.h"

namespace traind {

// What Gloo's or NCCL's exception means. ABORTED if a peer may be the cause.
inline absl::Status CollectiveError(std::string_view message) {
  // NCCL says so some lines down.
  if (absl::StrContains(message, "/dev/shm")) {
    return Failure(
        "NCCL has run out of shared memory; enlarge /dev/shm, on Kubernetes "
        "with the setting shared_memory");
  }
  return absl::AbortedError(absl::StrCat(
      "a collective failed: ", message.substr(0, message.find('\n'))));
}

}  // namespace traind

#endif  // WORKER_DIST_COLLECTIVE_ERROR_H_
