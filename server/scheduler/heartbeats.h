#ifndef SERVER_SCHEDULER_HEARTBEATS_H_
#define SERVER_SCHEDULER_HEARTBEATS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// Takes the heartbeats of all running attempts, and answers each with its
// attempt's orders. Nothing here is stored, and its lock is never held during
// I/O, so a slow disk delays no heartbeat. It is thread-safe.
//
// A token of no running attempt gives UNAUTHENTICATED, and a rank that the
// attempt does not have gives INVALID_ARGUMENT.
class Heartbeats {
 public:
  // Says what an attempt's ranks have sent since the scheduler last asked.
  struct News {
    // Holds the time of each rank's latest heartbeat, if it has sent one.
    std::vector<std::optional<absl::Time>> heard;
    // Holds the last time at which a rank's counters changed, if they did.
    std::optional<absl::Time> progressed;
    // Counts the collectives that each rank has reached in the whole attempt.
    std::vector<int64_t> collectives;
  };

  // A mailbox is one attempt's place in the table. The attempt's token is valid
  // for as long as the mailbox exists.
  class Mailbox {
   public:
    // The table must outlive the mailbox.
    Mailbox(Heartbeats& table, std::string job_id, std::string token_digest,
            int ranks);
    Mailbox(const Mailbox&) = delete;
    Mailbox& operator=(const Mailbox&) = delete;
    ~Mailbox();

    // A rank that is waiting for the coordinator counts as heard at `now`.
    News TakeNews(absl::Time now);
    // Makes all later replies tell the ranks to save and stop.
    void OrderStop();
    // Makes all later replies tell the ranks to exit without saving.
    void OrderExit();

   private:
    Heartbeats& table_;
    const std::string job_id_;
  };

  // Notes that the report's rank is alive, and returns its orders.
  absl::StatusOr<v1::ReportResponse> Hear(const std::string& token,
                                          const v1::ReportRequest& report,
                                          absl::Time now)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Counts a report that starts (+1) or ends (-1) its wait for the store. A
  // rank sends nothing else meanwhile, and must not be blamed for that silence.
  void CountWaiting(const std::string& token, int rank, int change)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the id of the job whose running attempt has this token and rank.
  absl::StatusOr<std::string> JobOf(const std::string& token, int rank)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Entry {
    std::string job_id;
    std::string token_digest;
    std::vector<int64_t> progress;
    std::vector<int> waiting_reports;
    News news;
    v1::ReportResponse orders;
  };

  absl::StatusOr<Entry*> Find(const std::string& token_digest, int rank)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  // The key is the job's id. A job has at most one attempt at a time.
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_HEARTBEATS_H_
