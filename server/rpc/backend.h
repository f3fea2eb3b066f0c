#ifndef SERVER_RPC_BACKEND_H_
#define SERVER_RPC_BACKEND_H_

#include "server/files/uploads.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_store.h"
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

}  // namespace traind

#endif  // SERVER_RPC_BACKEND_H_
