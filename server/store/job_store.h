#ifndef SERVER_STORE_JOB_STORE_H_
#define SERVER_STORE_JOB_STORE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "server/store/database.h"
#include "server/store/job_record.h"
#include "server/store/label_index.h"

namespace traind {

// Stores jobs, their events and their metrics. A write is on disk when it
// returns, and no read waits for a write. An unknown job gives NOT_FOUND. This
// class is thread-safe.
class JobStore {
 public:
  struct Page {
    std::vector<v1::Job> jobs;
    // Holds the `after` or `before` of the next page. It is 0 on the last page.
    int64_t next = 0;
  };

  // Says that a job names a path.
  struct Mention {
    std::string path, id;
  };
  // Gives the size of a job's checkpoints.
  struct Holding {
    std::string id;
    // Is negative for a job from a version that did not measure it.
    int64_t checkpoint_bytes;
    bool is_final;
    absl::Time update_time;
  };

  // Clients take 4 MiB by default.
  static constexpr size_t kMaxPageBytes = 3 << 20;

  static absl::StatusOr<std::unique_ptr<JobStore>> Open(const Path& path);

  // Adds a job, and returns its record as stored. `request_id` may be empty.
  absl::StatusOr<JobRecord> Insert(JobRecord record,
                                   const std::string& request_id);
  // Replaces the record and appends `events` in one transaction. A new state or
  // message adds an event of its own after them. Returns the record as stored.
  absl::StatusOr<JobRecord> Update(
      JobRecord record, const std::vector<v1::JobEvent>& events = {});
  // Replaces the record with one that has the same state, message and paths. It
  // leaves the job's `update_time` as it is, and tells no observer.
  absl::Status Amend(const JobRecord& record);
  // Has `change` replace the paths of each job that names one that begins with
  // `prefix`. It is called for the job's past states too.
  absl::Status ChangePaths(const std::string& prefix,
                           absl::FunctionRef<void(std::string&)> change);
  absl::Status Delete(const std::string& id);
  // Has each Update pass the stored record to `observer`, which may be null. It
  // runs under the writer's lock, so it must be quick and must not write.
  void Observe(std::function<void(const JobRecord&)> observer);

  absl::StatusOr<JobRecord> Get(const std::string& id);
  absl::StatusOr<std::optional<JobRecord>> FindByRequest(
      const std::string& owner, const std::string& request_id);
  absl::StatusOr<std::optional<JobRecord>> FindLatestIn(
      const std::string& output_dir);
  // Returns true if any job names a path that begins with `prefix`.
  absl::StatusOr<bool> Mentions(const std::string& prefix);
  absl::StatusOr<std::vector<Mention>> ListMentions(const std::string& prefix);
  // Lists the jobs that have checkpoints, or may have.
  absl::StatusOr<std::vector<Holding>> ListHoldings();

  // These two keep the messages that belong to no job, one of each type. A
  // message that was never written reads as empty.
  absl::Status ReadNote(google::protobuf::MessageLite& note);
  absl::Status WriteNote(const google::protobuf::MessageLite& note);

  // Returns the jobs whose number is above `after`, oldest first. A page ends
  // early if it would outgrow a gRPC message.
  absl::StatusOr<Page> List(int64_t after, int64_t limit);
  // Does the same for the jobs whose number is below `before`, newest first.
  absl::StatusOr<Page> ListNewest(int64_t before, int64_t limit);
  // Works like List, for the jobs that the filter selects. A page before the
  // last may be short or empty. The first search reads every job once.
  absl::StatusOr<Page> Search(const JobFilter& filter, int64_t after,
                              int64_t limit);
  // Returns the ids of the jobs whose state is not final, oldest first.
  absl::StatusOr<std::vector<std::string>> ListUnfinished();

  // Returns the events after `sequence` in order, up to a fixed number.
  absl::StatusOr<std::vector<v1::JobEvent>> EventsAfter(const std::string& id,
                                                        int64_t sequence);
  // Waits until the job has an event after `sequence`, or `timeout` has passed.
  void AwaitEventAfter(const std::string& id, int64_t sequence,
                       std::chrono::milliseconds timeout);

  absl::StatusOr<std::vector<v1::StepMetrics>> MetricsAfter(
      const std::string& id, int64_t step, int64_t limit);
  // Returns at most `count` evenly spaced steps among the multiples of
  // `stride`, including the last such step.
  absl::StatusOr<std::vector<v1::StepMetrics>> SampleMetrics(
      const std::string& id, int64_t count, int64_t stride = 1);
  // Does the same among the steps that have an evaluation.
  absl::StatusOr<std::vector<v1::StepMetrics>> SampleEvaluations(
      const JobRecord& record, int64_t count);

 private:
  JobStore(Database writer, Database reader, Path reserve)
      : reserve_(std::move(reserve)),
        writer_(std::move(writer)),
        reader_(std::move(reader)) {}

  // Reserve sets some disk space aside. If the disk fills up, Commit frees that
  // space, so that jobs can still fail, be cancelled and be deleted.
  void Reserve();
  absl::Status Commit(absl::FunctionRef<absl::Status(Database&)> body)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(writer_mutex_);

  absl::StatusOr<std::vector<std::string>> Read(
      std::string_view sql,
      std::initializer_list<Database::Argument> arguments = {});
  void WakeWatchers(const v1::Job& job);
  absl::Status IndexNewJobs();

  const Path reserve_;
  absl::Mutex writer_mutex_;
  Database writer_ ABSL_GUARDED_BY(writer_mutex_);
  std::function<void(const JobRecord&)> observer_
      ABSL_GUARDED_BY(writer_mutex_);
  absl::Mutex reader_mutex_;
  Database reader_ ABSL_GUARDED_BY(reader_mutex_);

  LabelIndex labels_;
  absl::Mutex indexing_mutex_;
  // Is the number of the last job that has been read into `labels_`.
  int64_t last_indexed_ ABSL_GUARDED_BY(indexing_mutex_) = 0;

  absl::Mutex sequences_mutex_;
  // Holds the sequence number of the latest event of each job that this process
  // has updated.
  std::map<std::string, int64_t> sequences_ ABSL_GUARDED_BY(sequences_mutex_);
};

}  // namespace traind

#endif  // SERVER_STORE_JOB_STORE_H_
