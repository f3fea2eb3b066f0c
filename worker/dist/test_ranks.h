#ifndef WORKER_DIST_TEST_RANKS_H_
#define WORKER_DIST_TEST_RANKS_H_

#include <functional>
#include <thread>
#include <vector>

#include "common/testing/test_util.h"
#include "worker/dist/process_group.h"

namespace traind {

// Runs `work` once for each rank, each with its own thread and ProcessGroup.
inline void OnEachRank(ProcessGroup::Options options,
                       const std::function<void(ProcessGroup&)>& work) {
  options.store = Unwrap(StoreSocket::Open());
  // The groups live until every rank is done, because that of rank 0 serves the
  // store.
  std::vector<std::unique_ptr<ProcessGroup>> groups(options.ranks);
  std::vector<std::jthread> threads;
  for (options.rank = 0; options.rank < options.ranks; ++options.rank) {
    threads.emplace_back([&, options] {
      groups[options.rank] = Unwrap(ProcessGroup::Join(options));
      work(*groups[options.rank]);
    });
  }
}

}  // namespace traind

#endif  // WORKER_DIST_TEST_RANKS_H_
