#ifndef CLIENT_CLIENT_H_
#define CLIENT_CLIENT_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/endpoint.h"
#include "common/status.h"
#include "traind/v1/job.pb.h"

namespace traind {

// A coordinator's JobService; job_service.proto gives the errors. An
// unreachable coordinator is UNAVAILABLE. Thread-safe.
class Client {
 public:
  explicit Client(const Endpoint& endpoint);
  ~Client();

  // With no `output_dir`, the coordinator chooses one.
  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec,
                                 const std::string& output_dir = "") const;
  absl::StatusOr<v1::Job> Get(const std::string& id) const;
  // All jobs, oldest first.
  absl::StatusOr<std::vector<v1::Job>> List() const;
  absl::StatusOr<v1::Job> Cancel(const std::string& id) const;

  // Passes on each of the job's events from its first, and returns the job in
  // its final state.
  absl::StatusOr<v1::Job> Watch(
      const std::string& id,
      const std::function<void(const v1::JobEvent&)>& on_event) const;

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace traind

#endif  // CLIENT_CLIENT_H_
