#ifndef SERVER_SCHEDULER_ATTEMPT_H_
#define SERVER_SCHEDULER_ATTEMPT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "server/launch/launcher.h"
#include "server/scheduler/heartbeats.h"
#include "server/store/job_store.h"

namespace traind {

// An attempt is one launch of a job's ranks. This class watches those ranks,
// and ends them all once one has failed or hangs. It writes what it finds into
// the notes of its record, from which Conclude decides the job's next state. It
// is not thread-safe.
class Attempt {
 public:
  // Once one rank has ended, the others have this long to follow it.
  static constexpr absl::Duration kGrace = absl::Seconds(10);

  Attempt(JobRecord record, std::unique_ptr<Gang> gang,
          std::unique_ptr<Heartbeats::Mailbox> mailbox, absl::Time now);

  // Returns the job's record, which may hold findings that are not stored yet.
  JobRecord& record() { return record_; }
  // Returns the lock of the output folder. An adopted attempt has none if
  // another job took the folder meanwhile.
  std::optional<File>& lock() { return lock_; }
  // Returns true if the ranks were asked to stop or are being killed.
  bool leaving() const { return kill_time_ != absl::InfiniteFuture(); }

  // Returns why some ranks had not started at the last Poll.
  const std::string& waiting() const { return waiting_; }

  // Turns off the search for hangs, for ranks that cannot reach the
  // coordinator.
  void ExpectSilence(absl::Time now);

  // Tells the ranks to save and stop. They are killed after the job's
  // `timeouts.stop`, or after kGrace at most if the job is being cancelled.
  void Stop(absl::Time now);

  // Acts on new heartbeats, exits and news from the launcher. Returns true once
  // every rank has exited.
  bool Poll(absl::Time now);

 private:
  struct Rank {
    absl::Time heartbeat_due;
    int64_t collectives = 0;
    bool heard = false;
    bool exited = false;
  };

  v1::AttemptNotes& notes() { return *record_.notes.mutable_attempt(); }
  const v1::TimeoutsSpec& timeouts() const {
    return record_.job.spec().timeouts();
  }
  void ReadHeartbeats(absl::Time now);
  void Terminate();
  void NoteExit(int rank, ExitStatus exit);
  void NoteMemoryKill(int rank);
  void ActOn(const Gang::News& news, absl::Time now);
  absl::Time FirstHeartbeatDue(absl::Time now) const;
  void NoteFault(const std::string& message);
  void LookForHang(absl::Time now);

  JobRecord record_;
  std::optional<File> lock_;
  std::unique_ptr<Gang> gang_;
  std::unique_ptr<Heartbeats::Mailbox> mailbox_;
  std::vector<Rank> ranks_;
  std::string waiting_;
  absl::Time progress_time_;
  absl::Time kill_time_ = absl::InfiniteFuture();
  bool killed_ = false;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_ATTEMPT_H_
