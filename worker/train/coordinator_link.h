#ifndef WORKER_TRAIN_COORDINATOR_LINK_H_
#define WORKER_TRAIN_COORDINATOR_LINK_H_

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/train/reporter.h"

namespace traind {

// A rank's connection to the coordinator. Heartbeats and events leave from a
// thread of their own, so that training never waits for them. Each event is
// kept until the coordinator has it. Log lines also go to standard error, which
// is the log that `trainctl logs` shows.
//
// The link sends its own process SIGTERM if a reply says so, if its token is
// refused, or if it has reached no coordinator for `timeouts.orphan`. After a
// further `timeouts.stop` without one, it ends the process.
class CoordinatorLink : public Reporter {
 public:
  CoordinatorLink(const Endpoint& endpoint, int rank);
  ~CoordinatorLink() override;

  // Rank 0 gives the `store_address`, and the other ranks wait until it has.
  absl::StatusOr<v1::RegisterResponse> Register(
      const std::string& store_address);

  // For a `resumed` event, it waits until the coordinator has it.
  void Report(v1::JobEvent event) override;

  // Sends what is queued, and the rank's outcome. That is a summary, an error,
  // or nothing if the rank was stopped. A rank that has been told to stop does
  // not wait for a coordinator that is away. No other call may follow.
  absl::Status Finish(
      const absl::StatusOr<std::optional<v1::Summary>>& outcome);

 private:
  using Clock = std::chrono::steady_clock;
  // Keeps gRPC's headers away from LibTorch's.
  struct Stub;

  void BeatUntilStopped();
  void StopBeating();
  // Sends the request with the oldest events.
  absl::Status Send(v1::ReportRequest request);
  void WatchForOrphaning(const absl::Status& sent);

  const std::unique_ptr<Stub> stub_;
  const std::string token_;
  const int rank_;

  absl::Mutex mutex_;
  std::deque<v1::JobEvent> queue_ ABSL_GUARDED_BY(mutex_);
  int64_t acknowledged_ ABSL_GUARDED_BY(mutex_) = 0;
  // These three values hold until the rank has its spec.
  absl::Duration interval_ ABSL_GUARDED_BY(mutex_) = absl::Milliseconds(100);
  absl::Duration orphan_timeout_ ABSL_GUARDED_BY(mutex_) = absl::Minutes(10);
  absl::Duration stop_timeout_ ABSL_GUARDED_BY(mutex_) = absl::Minutes(1);
  Clock::time_point last_contact_ ABSL_GUARDED_BY(mutex_) = Clock::now();
  bool orphaned_ ABSL_GUARDED_BY(mutex_) = false;
  bool signalled_ ABSL_GUARDED_BY(mutex_) = false;
  bool beating_ ABSL_GUARDED_BY(mutex_) = true;
  std::thread sender_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_COORDINATOR_LINK_H_
