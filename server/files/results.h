// Reads a job's output folder for its owner. Others may be able to write there,
// so no link is followed.
#ifndef SERVER_FILES_RESULTS_H_
#define SERVER_FILES_RESULTS_H_

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

absl::StatusOr<v1::ReadLogsResponse> ReadJobLogs(
    const v1::Job& job, const v1::ReadLogsRequest& request);

// The last whole lines of one log; none if it has yet to be written.
absl::StatusOr<std::string> ReadLogTail(const v1::Job& job, int attempt,
                                        int rank);

// `send` returns false if the client has left.
absl::Status SendJobFiles(
    const v1::Job& job, bool with_checkpoints,
    absl::FunctionRef<bool(const v1::DownloadJobResponse&)> send);

}  // namespace traind

#endif  // SERVER_FILES_RESULTS_H_
