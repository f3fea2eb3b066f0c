#include "server/upkeep/caches.h"

#include <sys/stat.h>

#include "common/fs/folders.h"
#include "server/scheduler/disk_use.h"

namespace traind {
namespace {

absl::Time LastUseOf(const Path& path) {
  struct stat info;
  return lstat(path.c_str(), &info) == 0 ? absl::TimeFromTimespec(info.st_mtim)
                                         : absl::InfiniteFuture();
}

}  // namespace

std::vector<CacheEntry> ListCacheEntries(const Path& cache_home) {
  std::vector<CacheEntry> entries;
  for (const std::string_view kind : {"shards", "digests", "generated", "s3"}) {
    for (const Path& path : ListFolder(cache_home / "traind" / kind))
      entries.push_back(
          {path, BytesBelow(path), LastUseOf(path), kind == "s3"});
  }
  return entries;
}

bool RemoveCacheEntry(const CacheEntry& entry) {
  if (LastUseOf(entry.path) != entry.last_use) return false;
  absl::StatusOr<File> lock;
  if (entry.path.extension() == ".lock") {
    lock = File::Lock(entry.path, /*wait=*/false);
    if (!lock.ok()) return false;
  }
  // Half a folder must not pass for a whole one.
  const Path doomed = Path(entry.path).replace_extension(".removed");
  if (!RenameDurably(entry.path, doomed).ok()) return false;
  RemoveAll(doomed);
  return true;
}

}  // namespace traind
