#ifndef WORKER_TRAIN_COORDINATOR_LINK_H_
#define WORKER_TRAIN_COORDINATOR_LINK_H_

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/train/reporter.h"

namespace traind {

// A rank's connection to the coordinator. Heartbeats and events leave from a
// thread of their own, so that training never waits for them; log lines go to
// stderr too. Events are kept until the coordinator has them.
//
// A rank is sent SIGTERM if a reply says so, its token is refused, or it has
// had no coordinator for `timeouts.orphan`. It is ended `timeouts.stop` beyond
// that time.
class CoordinatorLink : public Reporter {
 public:
  CoordinatorLink(const Endpoint& endpoint, int rank);
  ~CoordinatorLink() override;

  // `store_address` is rank 0's to give; the others wait for it.
  absl::StatusOr<v1::RegisterResponse> Register(
      const std::string& store_address);

  // For a `resumed` event, it waits until the coordinator has it.
  void Report(v1::JobEvent event) override;

  // Sends what is queued, and the rank's outcome: a summary, none if it was
  // stopped, or an error. A rank that has been told to stop does not wait for a
  // coordinator that is away. Nothing may follow.
  absl::Status Finish(
      const absl::StatusOr<std::optional<v1::Summary>>& outcome);

 private:
  using Clock = std::chrono::steady_clock;
  // Keeps gRPC's headers away from LibTorch's.
  struct Stub;

  void BeatUntilStopped(const std::stop_token& stop);
  // Adds the oldest events.
  absl::Status Send(v1::ReportRequest request);
  void WatchForOrphaning(const absl::Status& sent);

  const std::unique_ptr<Stub> stub_;
  const std::string token_;
  const int rank_;

  std::mutex mutex_;
  std::condition_variable_any queue_changed_;
  std::deque<v1::JobEvent> queue_;
  int64_t acknowledged_ = 0;
  // Until the rank has its spec.
  absl::Duration interval_ = absl::Milliseconds(100);
  absl::Duration orphan_timeout_ = absl::Minutes(10);
  absl::Duration stop_timeout_ = absl::Minutes(1);
  Clock::time_point last_contact_ = Clock::now();
  bool orphaned_ = false;
  bool signalled_ = false;
  std::jthread sender_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_COORDINATOR_LINK_H_
