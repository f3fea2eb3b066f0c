#ifndef SERVER_SCHEDULER_POLICY_H_
#define SERVER_SCHEDULER_POLICY_H_

#include <limits>
#include <map>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Holds the limits that the operator sets for sharing a coordinator.
struct Policy {
  static constexpr int kNoLimit = std::numeric_limits<int>::max();

  // Returns the most slots that a user's jobs may have at once.
  int SlotsOf(const std::string& user) const {
    const auto own = slots_by_user.find(user);
    return own == slots_by_user.end() ? user_slots : own->second;
  }

  // Returns the priority by which the queue orders a job. A job from before
  // `max_priority` was set may ask for more.
  int PriorityOf(const v1::Job& job) const;
  // Refuses a new job that asks for more than its owner may have.
  absl::Status CheckPriority(const v1::Job& job) const;
  absl::Status CheckRanks(const v1::Job& job) const;
  // Takes a value of --user-slots, which is N or USER=N.
  absl::Status AddUserSlots(std::string_view flag);

  // This limit holds for each user that `slots_by_user` does not name.
  int user_slots = kNoLimit;
  std::map<std::string, int> slots_by_user;
  // This limit holds for every user but the admin.
  int max_priority = kNoLimit;
  // Limits how often in a row a cluster may take a job's ranks away before they
  // have saved a new checkpoint.
  int max_evictions = 20;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_POLICY_H_
