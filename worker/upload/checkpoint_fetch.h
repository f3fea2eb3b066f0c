#ifndef WORKER_UPLOAD_CHECKPOINT_FETCH_H_
#define WORKER_UPLOAD_CHECKPOINT_FETCH_H_

#include <cstdint>
#include <limits>

#include "common/base/status.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/upload/prefix.h"

namespace traind {

// Brings the bucket's newest intact checkpoint into the output folder, with all
// else that resuming from it needs, unless the folder has one as new. If all
// are damaged and the folder has none, it fails unless the job may start over.
// The folder's checkpoints above `whole_step` are known to be damaged.
absl::Status FetchNewestCheckpoint(
    const UploadPrefix& destination, const v1::RegisterResponse& assignment,
    int64_t whole_step = std::numeric_limits<int64_t>::max());

}  // namespace traind

#endif  // WORKER_UPLOAD_CHECKPOINT_FETCH_H_
