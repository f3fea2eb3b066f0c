#ifndef WORKER_PUSH_COMMIT_H_
#define WORKER_PUSH_COMMIT_H_

#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/push/hub_api.h"
#include "worker/push/local_file.h"

namespace traind {

// Uploads the files that differ from the repository's, and puts them on its
// main branch in one commit. That commit also removes weights that a loader
// would take for the new ones. Returns the commit that has the files, which is
// the branch's last one if nothing differs.
absl::StatusOr<std::string> CommitFiles(const HubApi& hub,
                                        std::vector<LocalFile>& files,
                                        const std::string& message);

}  // namespace traind

#endif  // WORKER_PUSH_COMMIT_H_
