#include "common/fs/shared_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "common/fs/disk.h"

namespace traind {
bool ExistsAfterLocking(const Path& path) {
  return File::Open(path.parent_path(), O_RDONLY | O_DIRECTORY).ok() &&
         Exists(path);
}

absl::Status PublishOnce(const Path& draft, const Path& path) {
  // Some file systems have no links.
  if (link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST)
    return RenameDurably(draft, path);
  unlink(draft.c_str());
  return SyncFolder(path.parent_path());
}

}  // namespace traind
