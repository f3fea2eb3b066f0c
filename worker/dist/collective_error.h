#ifndef WORKER_DIST_COLLECTIVE_ERROR_H_
#define WORKER_DIST_COLLECTIVE_ERROR_H_

#include <string_view>

#include "common/base/status.h"

namespace traind {

// Converts the message of a Gloo or NCCL exception to a one-line status. The
// code is ABORTED if another rank may have caused the failure.
absl::Status CollectiveError(std::string_view message);

}  // namespace traind

#endif  // WORKER_DIST_COLLECTIVE_ERROR_H_
