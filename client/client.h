#ifndef CLIENT_CLIENT_H_
#define CLIENT_CLIENT_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

class Connection;

// A coordinator's JobService; job_service.proto gives the errors. Thread-safe.
//
// An unreachable coordinator is UNAVAILABLE: at once until it has answered one
// call, and from then on only after `retry_for`. Streams go on where they were.
class Client {
 public:
  struct Options {
    absl::Duration retry_for;
    // Called when a call starts to be retried.
    std::function<void(const absl::Status&)> on_lost;
  };
  struct LocalFile {
    // Within the uploaded folder.
    std::string name;
    Path path;
  };
  using OnEvent = std::function<void(const v1::JobEvent&)>;

  explicit Client(const Endpoint& endpoint,
                  Options options = {absl::Minutes(10)});
  ~Client();

  absl::StatusOr<v1::GetServerResponse> GetServer() const;

  // It adds a `request_id` if there is none.
  absl::StatusOr<v1::Job> Submit(v1::SubmitJobRequest request) const;
  // With no `output_dir`, the coordinator chooses one.
  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec,
                                 const std::string& output_dir = "") const;
  absl::StatusOr<v1::Job> Get(const std::string& id) const;
  absl::StatusOr<v1::ListJobsResponse> ListPage(
      const v1::ListJobsRequest& request) const;
  // All jobs, oldest first.
  absl::StatusOr<std::vector<v1::Job>> List() const;
  absl::StatusOr<v1::Job> Cancel(const std::string& id) const;
  absl::StatusOr<v1::Job> Pause(const std::string& id) const;
  absl::StatusOr<v1::Job> Resume(const std::string& id, int ranks = 0) const;
  absl::Status Delete(const std::string& id) const;

  // Passes on each event once, and returns the job as the watch ends.
  absl::StatusOr<v1::Job> Watch(v1::WatchJobRequest request,
                                const OnEvent& on_event) const;
  // From the job's first event to a final state.
  absl::StatusOr<v1::Job> Watch(const std::string& id,
                                const OnEvent& on_event) const;
  // Returns the job once it is final, or with `until_paused` also paused.
  absl::StatusOr<v1::Job> Wait(const std::string& id,
                               bool until_paused = false) const;

  // Every step, unless `max_points` is above 0.
  absl::Status ReadMetrics(
      const std::string& id, int max_points,
      const std::function<void(const v1::StepMetrics&)>& on_step) const;
  // With `follow`, until the job is final.
  absl::Status ReadLogs(
      v1::ReadLogsRequest request, bool follow,
      const std::function<void(const v1::LogChunk&)>& on_chunk) const;

  // Sends those of the files that the coordinator lacks, and returns the folder
  // in which it has them all.
  absl::StatusOr<std::string> Upload(
      const std::vector<LocalFile>& files,
      const std::function<void(const LocalFile&, int64_t bytes)>& on_send)
      const;
  // Writes the job's files under `folder`, each whole and checked.
  absl::Status Download(const v1::DownloadJobRequest& request,
                        const Path& folder) const;

  // Returns the token.
  absl::StatusOr<std::string> CreateUser(const std::string& name) const;
  absl::StatusOr<v1::ListUsersResponse> ListUsers() const;
  absl::Status DeleteUser(const std::string& name) const;

 private:
  std::unique_ptr<Connection> connection_;
};

}  // namespace traind

#endif  // CLIENT_CLIENT_H_
