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

// Calls a coordinator's JobService, whose errors job_service.proto describes.
// It is thread-safe.
//
// An unreachable coordinator gives UNAVAILABLE. Until the coordinator has
// answered one call, that error comes at once. After that, the client retries
// for `retry_for` first. A broken stream continues where it stopped.
class Client {
 public:
  struct Options {
    absl::Duration retry_for;
    // The client calls this function when it begins to retry a call.
    std::function<void(const absl::Status&)> on_lost;
  };
  struct LocalFile {
    // Holds the file's path relative to the uploaded folder.
    std::string name;
    Path path;
  };
  using OnEvent = std::function<void(const v1::JobEvent&)>;

  explicit Client(const Endpoint& endpoint,
                  Options options = {absl::Minutes(10)});
  ~Client();

  absl::StatusOr<v1::GetServerResponse> GetServer() const;

  // Submits a job. It adds a `request_id` if there is none, so that a retry
  // cannot submit the job twice.
  absl::StatusOr<v1::Job> Submit(v1::SubmitJobRequest request) const;
  // Submits a spec. If `output_dir` is empty, the coordinator chooses a folder.
  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec,
                                 const std::string& output_dir = "") const;
  absl::StatusOr<v1::Job> Get(const std::string& id) const;
  absl::StatusOr<v1::GetJobResponse> GetWithGivenSpec(
      const std::string& id) const;
  absl::StatusOr<v1::ListJobsResponse> ListPage(
      const v1::ListJobsRequest& request) const;
  // Returns all jobs, oldest first.
  absl::StatusOr<std::vector<v1::Job>> List() const;
  absl::StatusOr<v1::Job> Cancel(const std::string& id) const;
  absl::StatusOr<v1::Job> Pause(const std::string& id) const;
  absl::StatusOr<v1::Job> Resume(const std::string& id, int ranks = 0) const;
  // Does the same, with any of the request's fields.
  absl::StatusOr<v1::Job> ResumeAs(const v1::ResumeJobRequest& request) const;
  absl::Status Delete(const std::string& id) const;

  // Calls `on_event` once for each event, and returns the job as it is when the
  // watch ends.
  absl::StatusOr<v1::Job> Watch(v1::WatchJobRequest request,
                                const OnEvent& on_event) const;
  // Watches the job from its first event until it reaches a final state.
  absl::StatusOr<v1::Job> Watch(const std::string& id,
                                const OnEvent& on_event) const;
  // Returns the job once its state is final. With `until_paused`, it also
  // returns once the job is paused.
  absl::StatusOr<v1::Job> Wait(const std::string& id,
                               bool until_paused = false) const;

  // Calls `on_step` for every step. If `max_points` is above 0, it does so for
  // at most that many steps.
  absl::Status ReadMetrics(
      const std::string& id, int max_points,
      const std::function<void(const v1::StepMetrics&)>& on_step) const;
  // Calls `on_chunk` for each part of the logs. With `follow`, it keeps reading
  // until the job's state is final.
  absl::Status ReadLogs(
      v1::ReadLogsRequest request, bool follow,
      const std::function<void(const v1::LogChunk&)>& on_chunk) const;

  // Sends the files that the coordinator lacks, and returns the coordinator's
  // folder that holds them all.
  absl::StatusOr<std::string> Upload(
      const std::vector<LocalFile>& files,
      const std::function<void(const LocalFile&, int64_t bytes)>& on_send)
      const;
  // Writes the job's files under `folder`. Each file is checked, and appears
  // whole or not at all. `on_progress` gets the bytes so far, and their total
  // if the coordinator tells it.
  absl::Status Download(
      const v1::DownloadJobRequest& request, const Path& folder,
      const std::function<void(int64_t, int64_t)>& on_progress = {}) const;

  // Creates a user, and returns that user's token.
  absl::StatusOr<std::string> CreateUser(const std::string& name) const;
  absl::StatusOr<v1::ListUsersResponse> ListUsers() const;
  absl::Status DeleteUser(const std::string& name) const;

 private:
  std::unique_ptr<Connection> connection_;
};

}  // namespace traind

#endif  // CLIENT_CLIENT_H_
