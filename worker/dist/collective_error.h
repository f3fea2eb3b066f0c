#ifndef WORKER_DIST_COLLECTIVE_ERROR_H_
#define WORKER_DIST_COLLECTIVE_ERROR_H_

#include <string_view>

#include "common/base/status.h"

namespace traind {

// What Gloo's or NCCL's exception means, on one line. It is ABORTED if a peer
// may be the cause.
absl::Status CollectiveError(std::string_view message);

}  // namespace traind

#endif  // WORKER_DIST_COLLECTIVE_ERROR_H_
