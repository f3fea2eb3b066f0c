#ifndef SERVER_STORE_JOB_STORE_H_
#define SERVER_STORE_JOB_STORE_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "common/file.h"
#include "common/status.h"
#include "server/store/database.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Jobs and their histories. A write that returned is on disk. Thread-safe. An
// unknown job is NOT_FOUND.
class JobStore {
 public:
  // Refuses a file that a later version wrote.
  static absl::StatusOr<std::unique_ptr<JobStore>> Open(const Path& path);

  // `request_id` may be empty.
  absl::Status Insert(const v1::Job& job, const std::string& request_id);

  // Replaces the job and appends `events`, all or nothing. A change of state
  // adds an event of its own after them.
  absl::Status Update(const v1::Job& job,
                      std::vector<v1::JobEvent> events = {});

  absl::StatusOr<v1::Job> Get(const std::string& id);
  absl::StatusOr<v1::Job> GetByRequest(const std::string& request_id);

  // Oldest first, from the job after `after_id`, or the first if that is empty.
  absl::StatusOr<std::vector<v1::Job>> List(const std::string& after_id,
                                            int64_t limit);
  // Those not in a final state, oldest first.
  absl::StatusOr<std::vector<v1::Job>> ListUnfinished();

  // Some of the events after `sequence`, in order. If there are none yet, waits
  // up to `timeout` for one.
  absl::StatusOr<std::vector<v1::JobEvent>> EventsAfter(
      const std::string& id, int64_t sequence,
      std::chrono::milliseconds timeout);

 private:
  explicit JobStore(Database database) : database_(std::move(database)) {}

  absl::StatusOr<v1::Job> GetLocked(const std::string& id);
  absl::Status Append(const std::string& id, std::vector<v1::JobEvent> events);

  std::mutex mutex_;
  std::condition_variable appended_;
  Database database_;
};

}  // namespace traind

#endif  // SERVER_STORE_JOB_STORE_H_
