#ifndef SERVER_STORE_JOB_STORE_H_
#define SERVER_STORE_JOB_STORE_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "server/store/database.h"
#include "traind/v1/job.pb.h"
#include "traind/v1/store.pb.h"

namespace traind {

struct JobRecord {
  v1::Job job;
  v1::JobNotes notes;
};

// Jobs and their histories. A write that returned is on disk, and no read waits
// for a write. Thread-safe. An unknown job is NOT_FOUND.
class JobStore {
 public:
  struct Page {
    std::vector<v1::Job> jobs;
    // The next page's `after`; 0 if there is none.
    int64_t next = 0;
  };

  static absl::StatusOr<std::unique_ptr<JobStore>> Open(const Path& path);

  // These two return the record as it was stored. `request_id` may be empty.
  absl::StatusOr<JobRecord> Insert(JobRecord record,
                                   const std::string& request_id);
  // Replaces the record and appends `events`, all or nothing. A new state or
  // message adds an event of its own after them.
  absl::StatusOr<JobRecord> Update(
      JobRecord record, const std::vector<v1::JobEvent>& events = {});
  absl::Status Delete(const std::string& id);

  absl::StatusOr<JobRecord> Get(const std::string& id);
  absl::StatusOr<std::optional<JobRecord>> FindByRequest(
      const std::string& owner, const std::string& request_id);
  absl::StatusOr<std::optional<JobRecord>> FindLatestIn(
      const std::string& output_dir);
  // Whether any job's record holds the text.
  absl::StatusOr<bool> Mentions(const std::string& text);

  // Oldest first. A page ends early rather than outgrow a gRPC message.
  absl::StatusOr<Page> List(int64_t after, int64_t limit);
  // The same, newest first, for jobs before that number.
  absl::StatusOr<Page> ListNewest(int64_t before, int64_t limit);
  // Those not in a final state, oldest first.
  absl::StatusOr<std::vector<std::string>> ListUnfinished();

  // Some of the events after `sequence`, in order.
  absl::StatusOr<std::vector<v1::JobEvent>> EventsAfter(const std::string& id,
                                                        int64_t sequence);
  // Returns once there is such an event, or the time is up.
  void AwaitEventAfter(const std::string& id, int64_t sequence,
                       std::chrono::milliseconds timeout);

  absl::StatusOr<std::vector<v1::StepMetrics>> MetricsAfter(
      const std::string& id, int64_t step, int64_t limit);
  // At most `count` evenly spaced steps, with the last, among the multiples of
  // `stride`.
  absl::StatusOr<std::vector<v1::StepMetrics>> SampleMetrics(
      const std::string& id, int64_t count, int64_t stride = 1);

 private:
  JobStore(Database writer, Database reader, Path reserve)
      : reserve_(std::move(reserve)),
        writer_(std::move(writer)),
        reader_(std::move(reader)) {}

  // On a full disk, Commit gives up the room that Reserve took, so that jobs
  // can still fail, be cancelled and be deleted.
  void Reserve();
  absl::Status Commit(absl::FunctionRef<absl::Status(Database&)> body)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_mutex_);

  absl::StatusOr<std::vector<std::string>> Read(
      std::string_view sql,
      std::initializer_list<Database::Argument> arguments = {});
  void WakeWatchers(const v1::Job& job);

  const Path reserve_;
  absl::Mutex writer_mutex_;
  Database writer_ ABSL_GUARDED_BY(writer_mutex_);
  absl::Mutex reader_mutex_;
  Database reader_ ABSL_GUARDED_BY(reader_mutex_);

  absl::Mutex sequences_mutex_;
  // Of the latest event of each job that has been written to.
  std::map<std::string, int64_t> sequences_ ABSL_GUARDED_BY(sequences_mutex_);
};

}  // namespace traind

#endif  // SERVER_STORE_JOB_STORE_H_
