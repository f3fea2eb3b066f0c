#ifndef SERVER_SCHEDULER_JOB_LOG_H_
#define SERVER_SCHEDULER_JOB_LOG_H_

#include <string>
#include <utility>

#include "absl/log/log.h"
#include "common/base/escape.h"
#include "common/base/status.h"

namespace traind {

// Logs an error of job `id` that no caller is waiting for. The scheduler
// retries such work in every round, so a thread skips the error that it logged
// last.
inline void LogIfError(const std::string& id, const absl::Status& status) {
  static thread_local absl::Status last;
  if (status.ok() || std::exchange(last, status) == status) return;
  LOG(ERROR) << EscapeLine(absl::StrCat("Job ", id, ": ", status.message()));
}

}  // namespace traind

#endif  // SERVER_SCHEDULER_JOB_LOG_H_
