#ifndef SERVER_BACKEND_H_
#define SERVER_BACKEND_H_

#include "server/files/uploads.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_store.h"
#include "server/store/schema.h"
#include "server/store/users.h"

namespace traind {

// What the services work with. Each must outlive them.
struct Backend {
  const StateFolder& state;
  JobStore& store;
  Users& users;
  Uploads& uploads;
  Scheduler& scheduler;
};

// For changes, logs and files; all may see the rest.
inline absl::Status CheckOwner(const std::string& user, const v1::Job& job) {
  if (user == job.owner() || user == kAdmin) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "access denied: job ", job.id(), " belongs to ", job.owner()));
}

}  // namespace traind

#endif  // SERVER_BACKEND_H_
