#ifndef SERVER_SCHEDULER_USAGE_H_
#define SERVER_SCHEDULER_USAGE_H_

#include <map>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "traind/v1/store.pb.h"

namespace traind {

// Maps each user who has ranks to their number.
using SlotsByUser = std::map<std::string, int>;

// Counts the slot-seconds that each user has had. Past use fades, so that one
// large job does not put its owner last for ever.
class Usage {
 public:
  static constexpr absl::Duration kHalfLife = absl::Hours(7 * 24);

  explicit Usage(v1::Usage stored = {}) : proto_(std::move(stored)) {}

  // Moves on to `now`, and charges `in_use` for the time since the last call.
  void Advance(absl::Time now, const SlotsByUser& in_use);
  double Of(const std::string& user) const;
  const v1::Usage& proto() const { return proto_; }

 private:
  v1::Usage proto_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_USAGE_H_
