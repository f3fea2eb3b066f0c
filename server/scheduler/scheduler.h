#ifndef SERVER_SCHEDULER_SCHEDULER_H_
#define SERVER_SCHEDULER_SCHEDULER_H_

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "server/launch/launcher.h"
#include "server/scheduler/admission.h"
#include "server/scheduler/attempt.h"
#include "server/scheduler/awake_clock.h"
#include "server/scheduler/heartbeats.h"
#include "server/scheduler/queue.h"
#include "server/scheduler/wait_reasons.h"
#include "server/store/job_store.h"

namespace traind {

// Takes jobs from their submission to a final state. The contracts of its calls
// are in job_service.proto and worker_service.proto. It is the only writer of
// jobs, and it acts on a change only once that change is stored.
//
// Call Recover before any call is served, then Start, and last Stop.
//
// The scheduler is thread-safe. `mutex_` guards the queue and the attempts, and
// it is held across writes to the store, which keeps memory and disk in step.
// It is not held during I/O in an output folder. Instead that folder is marked
// as busy, and only calls about it, or a folder above or below it, wait. A
// heartbeat takes neither `mutex_` nor a folder. `mutex_` comes before every
// other lock.
class Scheduler {
 public:
  struct Options {
    StateFolder state;
    // Limits the number of jobs that are queued or running.
    int64_t max_queue = 20'000;
    // A test sets this to replace both clocks. It must be thread-safe.
    std::function<absl::Time()> now;
    // If this is an error, a spec that has `report.mlflow` is refused with it.
    absl::Status mlflow;
    Policy policy;
  };

  struct Snapshot {
    int slots = 0, slots_used = 0;
    // Holds the jobs that have ranks.
    std::vector<JobRecord> active;
    // Holds the ids of the first jobs that wait, in the queue's order.
    std::vector<std::string> next;
    // Counts all jobs that wait.
    int64_t queued = 0;
    // Counts the attempts that have ended since this coordinator started, by
    // the state in which they left their job.
    std::map<v1::Job::State, int64_t> attempts_ended;
  };

  // `store` and `launcher` must outlive the scheduler.
  Scheduler(Options options, JobStore& store, Launcher& launcher);

  // Takes over the store's jobs, and adopts their ranks.
  absl::Status Recover();
  // Starts the launcher and the scheduler's thread. Ranks will call `endpoint`,
  // each attempt with a token of its own.
  void Start(Endpoint endpoint);
  // Has the running jobs save and stop, and leaves them queued, unless the
  // launcher leaves its ranks to the next coordinator. Then it stops the
  // launcher.
  void Stop();

  absl::StatusOr<v1::Job> Submit(const std::string& user,
                                 const v1::SubmitJobRequest& request);
  absl::StatusOr<v1::Job> Cancel(const std::string& id);
  absl::StatusOr<v1::Job> Pause(const std::string& id);
  absl::StatusOr<v1::Job> Resume(const v1::ResumeJobRequest& request);
  absl::Status Delete(const std::string& id);
  Snapshot TakeSnapshot(int most_next);
  // Sets the `wait_reason` of a queued job. It waits for no disk.
  void ExplainWait(v1::Job& job) const;
  // Stores the disk use in `measured`, if the job is still in that attempt.
  absl::Status NoteDiskUse(const v1::Job& measured);
  // If the job has no ranks and is the last one in its output folder, this runs
  // `io` while no other call uses the folder. It then stores and returns the
  // job with its present disk use.
  absl::StatusOr<v1::Job> TendFolder(
      const std::string& id,
      absl::FunctionRef<absl::Status(const v1::Job&)> io);
  // Adds a line to the job's events. It returns false, and waits for no folder,
  // unless the job has ranks and its folder is idle.
  bool AddLogLine(const std::string& id, const std::string& line);

  absl::StatusOr<v1::RegisterResponse> Register(
      const std::string& token, const v1::RegisterRequest& request);
  // A report without events that is not the rank's last is a heartbeat, and is
  // answered at once. Any other report is answered once it is stored.
  absl::StatusOr<v1::ReportResponse> Report(const std::string& token,
                                            const v1::ReportRequest& request);

 private:
  // While there are jobs, the thread makes a round at least this often.
  static constexpr absl::Duration kTick = absl::Milliseconds(50);

  absl::Time Now() const {
    return options_.now ? options_.now() : clock_.Now();
  }

  absl::Time WallTime() const {
    return options_.now ? options_.now() : absl::Now();
  }

  // The methods of this group release `mutex_` for a while, so the queue and
  // other jobs may change during a call.
  //
  // Waits until no I/O is under way in `folder`, above it or below it.
  void AwaitIdle(const Path& folder) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Runs `io` without `mutex_`, and keeps `folder` busy meanwhile. A caller
  // that found the folder idle therefore finds its jobs unchanged afterwards.
  void RunInFolder(const Path& folder, absl::FunctionRef<void()> io)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the job's record once its folder is idle. The record includes what
  // the job's attempt has yet to store.
  absl::StatusOr<JobRecord> Load(const std::string& id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the attempt that has this token, once its folder is idle.
  absl::StatusOr<Attempt*> FindAttempt(const std::string& token, int rank)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Tidies the folder of a job that has been stored as at rest.
  void CloseIfAtRest(const v1::Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Applies a ResumeJobRequest's `spec`, and leaves the record for Resume to
  // queue and store.
  absl::Status Change(const v1::JobSpec& given, JobRecord& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Adopt(JobRecord record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<v1::Job> Halt(const std::string& id, v1::Job::State passing,
                               v1::Job::State resting)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReapAttempts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Finish(Attempt& attempt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FillSlots() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Launch(const Queue::Entry& entry, const std::vector<int>& slots)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The methods of this group run without `mutex_`.
  void Run() ABSL_LOCKS_EXCLUDED(mutex_);
  bool WaitsForStaleLock(const v1::Job& job) const;
  absl::StatusOr<Attempt> StartRanks(JobRecord record, const Endpoint& endpoint,
                                     const std::vector<int>& slots);

  // The methods of this group hold `mutex_` throughout.
  bool IsBusy(const Path& folder) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Stores the record, and then updates the queue and the job's attempt.
  absl::StatusOr<v1::Job> Save(JobRecord record,
                               const std::vector<v1::JobEvent>& events = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Updates the job's place in the queue. It will not start within `wait`.
  void Track(const JobRecord& record,
             absl::Duration wait = absl::ZeroDuration())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status TakeTurn(JobRecord& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ShowWait(Attempt& attempt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Has the ranks save and stop, unless they are leaving anyway.
  absl::Status Requeue(Attempt& attempt, const std::string& reason)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RequeueAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Preempts the attempts that stand in the way of an entitled job.
  void Preempt(const std::vector<Queue::Entry>& entitled)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<int> FreeSlots() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Counts each user's ranks, or only those that a cluster has started.
  SlotsByUser SlotsInUse(bool only_started = false)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Queue::Choice Choose() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ChargeUsage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StoreUsage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  JobStore& store_;
  Launcher& launcher_;
  const Machine machine_ = launcher_.machine();
  AwakeClock clock_{5 * kTick};
  const absl::Time start_time_ = Now();
  Heartbeats heartbeats_;
  WaitReasons wait_reasons_{machine_.slots, options_.policy};

  absl::Mutex mutex_;
  Endpoint endpoint_ ABSL_GUARDED_BY(mutex_);
  Queue queue_ ABSL_GUARDED_BY(mutex_);
  Usage usage_ ABSL_GUARDED_BY(mutex_);
  absl::Time usage_stored_ ABSL_GUARDED_BY(mutex_) = start_time_;
  int64_t last_turn_ ABSL_GUARDED_BY(mutex_) = 0;
  // The key is the job's id. After Start, only the scheduler's thread adds and
  // removes attempts, so its references stay valid while it releases `mutex_`.
  std::map<std::string, Attempt> attempts_ ABSL_GUARDED_BY(mutex_);
  std::map<v1::Job::State, int64_t> attempts_ended_ ABSL_GUARDED_BY(mutex_);
  // Lists the output folders in which some thread is doing I/O.
  std::list<Path> busy_folders_ ABSL_GUARDED_BY(mutex_);
  // Is true if the thread should begin its next round at once.
  bool changed_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // This thread launches every gang, because ranks may be tied to the life of
  // the thread that started them.
  std::thread thread_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_SCHEDULER_H_
