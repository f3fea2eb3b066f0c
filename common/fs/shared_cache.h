// Fills a cache that processes on several machines may use at once, over NFS.
#ifndef COMMON_FS_SHARED_CACHE_H_
#define COMMON_FS_SHARED_CACHE_H_

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Looks again for a file that was missing before the caller waited for a lock.
// An NFS client remembers such a miss until it opens the folder.
bool ExistsAfterLocking(const Path& path);

// Moves a synced file to `path`, unless a file is there already. That one
// stays, because on NFS a process that has mapped it would die if it were
// replaced.
absl::Status PublishOnce(const Path& draft, const Path& path);

}  // namespace traind

#endif  // COMMON_FS_SHARED_CACHE_H_
