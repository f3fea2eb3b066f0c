// Reads what an output folder tells of its job, without a coordinator.
#ifndef CLIENT_FOLDER_JOB_H_
#define CLIENT_FOLDER_JOB_H_

#include <functional>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/job_service.pb.h"

namespace traind {

// Returns true if a job has begun to write into the folder.
bool HoldsJob(const Path& folder);

// The job has an id only once it has ended or is paused. It has no state if it
// was killed or waits for a restart, and no spec if it never loaded its data.
absl::StatusOr<v1::Job> ReadFolderJob(const Path& folder);

// If `points` is above 0, it reads only that many evenly spaced steps.
absl::Status ReadFolderSteps(
    const Path& folder, int points,
    const std::function<void(const v1::StepMetrics&)>& on_step);

// Reads the logs of the request's attempt and rank. With `follow`, it keeps
// reading until the job has ended, is paused or was killed.
absl::Status ReadFolderLogs(
    const Path& folder, const v1::ReadLogsRequest& request, bool follow,
    const std::function<void(const v1::LogChunk&)>& on_chunk);

}  // namespace traind

#endif  // CLIENT_FOLDER_JOB_H_
