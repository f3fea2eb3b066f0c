#ifndef SERVER_SCHEDULER_ATTEMPT_H_
#define SERVER_SCHEDULER_ATTEMPT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "absl/time/time.h"
#include "server/launch/launcher.h"
#include "server/store/job_store.h"

namespace traind {

// Watches the ranks of a job, and ends them all once one has failed or hangs.
// What it finds goes into the record's notes, for Conclude. Not thread-safe.
class Attempt {
 public:
  // How long ranks may take to follow one that has ended.
  static constexpr absl::Duration kGrace = absl::Seconds(10);

  Attempt(JobRecord record, std::unique_ptr<Gang> gang, absl::Time now);

  JobRecord& record() { return record_; }
  // Of the output folder. An adopted attempt may have lost it to another job.
  std::optional<File>& lock() { return lock_; }
  // It was asked to, or is being killed.
  bool leaving() const { return kill_time_ != absl::InfiniteFuture(); }

  // Why some ranks have yet to start, as of the last Poll.
  const std::string& waiting() const { return waiting_; }

  // For the reply to a report.
  const v1::ReportResponse& orders() const { return orders_; }

  void Hear(const v1::ReportRequest& report, absl::Time now);
  // For ranks that have no way to call.
  void ExpectSilence();

  // Tells the ranks to save and stop. They have as long as the job's state
  // allows.
  void Stop(absl::Time now);

  // True once every rank has exited.
  bool Poll(absl::Time now);

 private:
  struct Rank {
    absl::Time heartbeat_due;
    int64_t progress = 0;
    int64_t collectives = 0;
    bool heard = false;
    bool exited = false;
  };

  v1::AttemptNotes& notes() { return *record_.notes.mutable_attempt(); }
  const v1::TimeoutsSpec& timeouts() const {
    return record_.job.spec().timeouts();
  }
  void Terminate();
  bool killed() const { return orders_.exit(); }
  void NoteExit(int rank, ExitStatus exit);
  void ActOn(const Gang::News& news, absl::Time now);
  absl::Time FirstHeartbeatDue(absl::Time now) const;
  void NoteFault(const std::string& message);
  void LookForHang(absl::Time now);

  JobRecord record_;
  std::optional<File> lock_;
  std::unique_ptr<Gang> gang_;
  std::vector<Rank> ranks_;
  std::string waiting_;
  absl::Time progress_time_;
  absl::Time kill_time_ = absl::InfiniteFuture();
  v1::ReportResponse orders_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_ATTEMPT_H_
