// Finds and removes the entries of the ranks' caches, which ranks make again
// when they miss them.
#ifndef SERVER_UPKEEP_CACHES_H_
#define SERVER_UPKEEP_CACHES_H_

#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "common/fs/file.h"

namespace traind {

struct CacheEntry {
  Path path;
  int64_t bytes;
  // A rank sets an entry's modification time whenever it uses the entry.
  absl::Time last_use;
  // Is true for the copy of an object, of which its bucket may no longer have
  // the version that a job has pinned.
  bool is_download = false;
};

// Lists the entries below a folder that serves as XDG_CACHE_HOME. The hub's
// cache is left out, because other programs keep their models in it too.
std::vector<CacheEntry> ListCacheEntries(const Path& cache_home);

// Removes the entry, unless it has been used since it was listed or is a lock
// that someone holds. Returns true if it is gone.
bool RemoveCacheEntry(const CacheEntry& entry);

}  // namespace traind

#endif  // SERVER_UPKEEP_CACHES_H_
