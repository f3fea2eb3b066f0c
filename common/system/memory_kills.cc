#include "common/system/memory_kills.h"

#include <fstream>
#include <string>
#include <utility>

namespace traind {

MemoryKills::MemoryKills(absl::Time now, Path vmstat)
    : vmstat_(std::move(vmstat)),
      older_(ReadCount()),
      newer_(older_),
      read_time_(now) {}

void MemoryKills::Watch(absl::Time now) {
  if (now < read_time_ + kLately) return;
  older_ = std::exchange(newer_, ReadCount());
  read_time_ = now;
}

int64_t MemoryKills::ReadCount() const {
  std::ifstream counters(vmstat_);
  std::string name;
  for (int64_t count = 0; counters >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return 0;
}

}  // namespace traind
