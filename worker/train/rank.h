#ifndef WORKER_TRAIN_RANK_H_
#define WORKER_TRAIN_RANK_H_

#include "common/net/endpoint.h"

namespace traind {

// The whole life of a rank's process: registers, trains, reports the outcome,
// and exits. `slots` are those of a coordinator on this machine; else 0.
[[noreturn]] void RunRank(const Endpoint& coordinator, int rank,
                          const std::string& host, int slots);

}  // namespace traind

#endif  // WORKER_TRAIN_RANK_H_
