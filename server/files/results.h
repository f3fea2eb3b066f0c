// Reads a job's output folder for the job's owner. These functions follow no
// link, because other users may be able to write into that folder.
#ifndef SERVER_FILES_RESULTS_H_
#define SERVER_FILES_RESULTS_H_

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

absl::StatusOr<v1::ReadLogsResponse> ReadJobLogs(
    const v1::Job& job, const v1::ReadLogsRequest& request);

// Returns the last whole lines of one rank's log. The result is empty if the
// log has not been written yet.
absl::StatusOr<std::string> ReadLogTail(const v1::Job& job, int attempt,
                                        int rank);

// Passes the job's files to `send` in parts. `send` returns false if the client
// has left.
absl::Status SendJobFiles(
    const v1::Job& job, bool with_checkpoints,
    absl::FunctionRef<bool(const v1::DownloadJobResponse&)> send);

// Does the same for the job's result, or else for its newest checkpoint without
// the optimizer's state. The job may be running.
absl::Status SendJobModel(
    const v1::Job& job,
    absl::FunctionRef<bool(const v1::DownloadJobResponse&)> send);

}  // namespace traind

#endif  // SERVER_FILES_RESULTS_H_
