// Decides what users may see of each other's jobs.
#ifndef SERVER_ACCESS_PUBLIC_VIEW_H_
#define SERVER_ACCESS_PUBLIC_VIEW_H_

#include <string>

#include "google/protobuf/message.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Stands in place of a text that the reader may not see.
inline constexpr char kWithheld[] = "(withheld from other users)";
inline constexpr char kLogWithheld[] =
    "(the log lines are withheld from other users)";

// Returns true if `user` is the job's owner or the admin.
bool HasFullAccess(const std::string& user, const v1::Job& job);

// Leaves only what every user may see of a job, or of any message about one.
// Numbers, flags and states stay. A text could quote the owner's data, so it
// becomes kWithheld unless public_view.cc lists its field. A list of such
// texts, or of sample answers, becomes one such entry.
void WithholdPrivateText(google::protobuf::Message& message);

// Returns the job as `user` may see it.
v1::Job AsSeenBy(const std::string& user, v1::Job job);

// Does the same to the events of one stream. None is dropped, as clients count
// on sequence numbers without gaps. The first log line becomes kLogWithheld,
// and later ones keep nothing but their numbers.
class EventFilter {
 public:
  void Apply(v1::JobEvent& event);

 private:
  bool told_of_log_ = false;
};

}  // namespace traind

#endif  // SERVER_ACCESS_PUBLIC_VIEW_H_
