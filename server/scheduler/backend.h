#ifndef SERVER_SCHEDULER_BACKEND_H_
#define SERVER_SCHEDULER_BACKEND_H_

#include "server/access/public_view.h"
#include "server/files/uploads.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_store.h"
#include "server/store/schema.h"
#include "server/store/users.h"

namespace traind {

// Holds the parts of the coordinator that the gRPC and HTTP services use. Each
// part must outlive those services.
struct Backend {
  const StateFolder& state;
  JobStore& store;
  Users& users;
  Uploads& uploads;
  Scheduler& scheduler;
};

// Checks that `user` is the job's owner or the admin. Only they may change a
// job or read its logs and files. public_view.h says what others may see.
inline absl::Status CheckOwner(const std::string& user, const v1::Job& job) {
  if (HasFullAccess(user, job)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "access denied: job ", job.id(), " belongs to ", job.owner()));
}

}  // namespace traind

#endif  // SERVER_SCHEDULER_BACKEND_H_
