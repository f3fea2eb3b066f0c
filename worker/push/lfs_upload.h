#ifndef WORKER_PUSH_LFS_UPLOAD_H_
#define WORKER_PUSH_LFS_UPLOAD_H_

#include "common/base/status.h"
#include "worker/push/hub_api.h"
#include "worker/push/local_file.h"

namespace traind {

// Puts a hashed file into the hub's storage by the protocol of Git LFS, unless
// it is there already. It streams the file, whole or in the parts that the hub
// asks for. After a fault, only the part that was under way is sent again.
absl::Status UploadLfsObject(const HubApi& hub, const LocalFile& file);

}  // namespace traind

#endif  // WORKER_PUSH_LFS_UPLOAD_H_
