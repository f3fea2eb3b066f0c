#ifndef COMMON_SYSTEM_MEMORY_KILLS_H_
#define COMMON_SYSTEM_MEMORY_KILLS_H_

#include <cstdint>

#include "absl/time/time.h"
#include "common/fs/file.h"

namespace traind {

// `traind-worker node` prints this after "rank N", for the launcher to find.
inline constexpr char kKilledForMemory[] = " was killed as memory ran out";

// Tells whether the kernel has lately killed a process for memory. The kernel
// only counts such kills, for the whole machine and its control groups, and
// tells a parent nothing but SIGKILL. This class is not thread-safe.
class MemoryKills {
 public:
  // A large process can take many seconds from the kill to its exit.
  static constexpr absl::Duration kLately = absl::Minutes(1);

  explicit MemoryKills(absl::Time now, Path vmstat = "/proc/vmstat");

  // Forgets the kills that are more than once or twice kLately ago. It is
  // cheap, and must be called more often than that.
  void Watch(absl::Time now);
  bool HappenedLately() const { return ReadCount() > older_; }

 private:
  int64_t ReadCount() const;

  Path vmstat_;
  // These are the last two readings of the count, and the time of the newer.
  int64_t older_, newer_;
  absl::Time read_time_;
};

}  // namespace traind

#endif  // COMMON_SYSTEM_MEMORY_KILLS_H_
