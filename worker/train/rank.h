#ifndef WORKER_TRAIN_RANK_H_
#define WORKER_TRAIN_RANK_H_

#include "common/net/endpoint.h"

namespace traind {

// Runs a rank's process, which registers, trains, reports its outcome and
// exits. `slots` is the number of the coordinator's slots if that runs on this
// machine, and 0 otherwise.
[[noreturn]] void RunRank(const Endpoint& coordinator, int rank,
                          const std::string& host, int slots);

}  // namespace traind

#endif  // WORKER_TRAIN_RANK_H_
