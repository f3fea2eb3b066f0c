#ifndef WORKER_JOB_NOTICES_H_
#define WORKER_JOB_NOTICES_H_

#include <string>
#include <vector>

#include "worker/job/job.h"

namespace traind {

// Returns what the user should know before a job starts. The lines name keys
// that are set but have no effect here, and settings that may surprise.
std::vector<std::string> Notices(const Job& job);

}  // namespace traind

#endif  // WORKER_JOB_NOTICES_H_
