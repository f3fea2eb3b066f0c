#ifndef WORKER_DATA_TEMPLATES_CALL_IDS_H_
#define WORKER_DATA_TEMPLATES_CALL_IDS_H_

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "worker/data/formats/record.h"

namespace traind {

// Pairs a conversation's tool results with their calls, and gives each call an
// id of nine characters, which Mistral's templates need. A call that has such
// an id keeps it.
class CallIds {
 public:
  struct Call {
    std::string given_id, id, name;
  };

  std::string OfCall(const ToolCall& call) {
    open_.push_back(
        {call.id,
         call.id.size() == kIdSize
             ? call.id
             : absl::StrCat("call", absl::Dec(++made_, absl::kZeroPad5)),
         call.name});
    return open_.back().id;
  }

  // Returns the call that a result names, or else the oldest call that has no
  // result yet.
  Call OfResult(const Turn& result) {
    if (open_.empty()) OfCall({.id = result.call_id});
    auto found = std::ranges::find(open_, result.call_id, &Call::given_id);
    if (found == open_.end()) found = open_.begin();
    Call call = std::move(*found);
    open_.erase(found);
    return call;
  }

 private:
  static constexpr size_t kIdSize = 9;

  std::deque<Call> open_;
  int made_ = 0;
};

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_CALL_IDS_H_
