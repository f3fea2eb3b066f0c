#include "server/scheduler/policy.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "server/store/schema.h"

namespace traind {

int Policy::PriorityOf(const v1::Job& job) const {
  return std::min(job.spec().priority(),
                  job.owner() == kAdmin ? kNoLimit : max_priority);
}

absl::Status Policy::CheckPriority(const v1::Job& job) const {
  if (PriorityOf(job) == job.spec().priority()) return absl::OkStatus();
  return BadSpec("priority: is ", job.spec().priority(),
                 ", and the coordinator's --max-priority is ", max_priority);
}

absl::Status Policy::CheckRanks(const v1::Job& job) const {
  const int ranks = job.spec().resources().ranks();
  if (ranks <= SlotsOf(job.owner())) return absl::OkStatus();
  return BadSpec("resources.ranks: is ", ranks,
                 ", and the coordinator's --user-slots for ", job.owner(),
                 " is ", SlotsOf(job.owner()));
}

absl::Status Policy::AddUserSlots(std::string_view flag) {
  const size_t sign = flag.find('=');
  const bool for_all = sign == std::string_view::npos;
  int slots = 0;
  if (sign == 0 ||
      !absl::SimpleAtoi(for_all ? flag : flag.substr(sign + 1), &slots) ||
      slots < 0) {
    return BadSpec("--user-slots: expected N or USER=N, found '", flag, "'");
  }
  (for_all ? user_slots : slots_by_user[std::string(flag.substr(0, sign))]) =
      slots;
  return absl::OkStatus();
}

}  // namespace traind
