#include "server/scheduler/usage.h"

#include <algorithm>
#include <cmath>

namespace traind {

void Usage::Advance(absl::Time now, const SlotsByUser& in_use) {
  const int64_t milliseconds = absl::ToUnixMillis(now);
  // The clock may have been set back.
  const double seconds =
      std::max<int64_t>(0, milliseconds - proto_.unix_milliseconds()) / 1e3;
  proto_.set_unix_milliseconds(milliseconds);
  const double kept = std::exp2(-seconds / absl::ToDoubleSeconds(kHalfLife));
  auto& used = *proto_.mutable_slot_seconds();
  for (auto& [user, amount] : used) amount *= kept;
  for (const auto& [user, slots] : in_use) used[user] += slots * seconds;
}

double Usage::Of(const std::string& user) const {
  const auto found = proto_.slot_seconds().find(user);
  return found == proto_.slot_seconds().end() ? 0 : found->second;
}

}  // namespace traind
