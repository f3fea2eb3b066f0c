#ifndef WORKER_TRAIN_COORDINATOR_LINK_H_
#define WORKER_TRAIN_COORDINATOR_LINK_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "common/endpoint.h"
#include "common/status.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/train/reporter.h"

namespace traind {

// A rank's connection to the coordinator. Events leave from a thread of their
// own, so that training never waits for them; log lines go to stderr too.
class CoordinatorLink : public Reporter {
 public:
  CoordinatorLink(const Endpoint& endpoint, int rank);
  ~CoordinatorLink() override;

  // `store_address` is rank 0's to give; the others wait here for it.
  absl::StatusOr<v1::RegisterResponse> Register(
      const std::string& store_address);

  void Report(v1::JobEvent event) override;

  // Sends what is queued, and the rank's outcome. Nothing may follow.
  absl::Status Finish(const absl::StatusOr<v1::Summary>& outcome);

 private:
  // Keeps gRPC's headers away from LibTorch's.
  struct Stub;

  void SendUntilStopped(const std::stop_token& stop);
  absl::Status Send(v1::ReportRequest& request);

  const std::unique_ptr<Stub> stub_;
  const std::string token_;
  const int rank_;
  std::mutex mutex_;
  std::condition_variable_any queued_;
  v1::ReportRequest queue_;
  std::jthread sender_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_COORDINATOR_LINK_H_
