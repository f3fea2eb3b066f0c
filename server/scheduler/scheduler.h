#ifndef SERVER_SCHEDULER_SCHEDULER_H_
#define SERVER_SCHEDULER_SCHEDULER_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>
#include "common/base/status.h"
#include "server/launch/launcher.h"
#include "server/scheduler/admission.h"
#include "server/scheduler/attempt.h"
#include "server/scheduler/queue.h"
#include "server/store/job_store.h"

namespace traind {

// Takes jobs from submission to a final state; job_service.proto and
// worker_service.proto give the contracts. It is the only writer of jobs, and
// acts on a change only once that is stored. Thread-safe.
//
// Call Recover before any call is served, then Start, and last Stop.
class Scheduler {
 public:
  // Never goes back, and stands still while this process is held up, so that
  // ranks are not blamed for heartbeats that it could not take.
  static std::function<absl::Time()> AwakeClock();

  struct Options {
    StateFolder state;
    // Jobs that are queued or running.
    int64_t max_queue = 20'000;
    std::function<absl::Time()> now = AwakeClock();
  };

  struct Snapshot {
    int slots = 0, slots_used = 0;
    // Those that have ranks.
    std::vector<JobRecord> active;
    // The first jobs that wait, in the queue's order, and how many there are.
    std::vector<std::string> next;
    int64_t queued = 0;
    // Since this coordinator started, by the state that they left the job in.
    std::map<v1::Job::State, int64_t> attempts_ended;
  };

  // `store` and `launcher` must outlive it.
  Scheduler(Options options, JobStore& store, Launcher& launcher);

  // Takes over the store's jobs, and adopts their ranks.
  absl::Status Recover();
  // Ranks will call `endpoint`, each attempt with a token of its own.
  void Start(Endpoint endpoint);
  // Has the running jobs save and stop, and leaves them queued.
  void Stop();

  absl::StatusOr<v1::Job> Submit(const std::string& user,
                                 const v1::SubmitJobRequest& request);
  absl::StatusOr<v1::Job> Cancel(const std::string& id);
  absl::StatusOr<v1::Job> Pause(const std::string& id);
  absl::StatusOr<v1::Job> Resume(const std::string& id, int ranks);
  absl::Status Delete(const std::string& id);
  Snapshot TakeSnapshot(int most_next);

  absl::StatusOr<v1::RegisterResponse> Register(
      const std::string& token, const v1::RegisterRequest& request);
  absl::StatusOr<v1::ReportResponse> Report(const std::string& token,
                                            const v1::ReportRequest& request);

 private:
  // Everything below runs under `mutex_`.
  void Run();
  void ReapAttempts();
  void FillSlots();
  absl::Status Launch(const std::string& id, const std::vector<int>& slots);
  absl::StatusOr<Attempt> StartRanks(JobRecord record,
                                     const std::vector<int>& slots);
  void Adopt(JobRecord record);
  bool WaitsForStaleLock(const v1::Job& job) const;
  absl::Status ShowWait(Attempt& attempt);
  absl::Status Finish(Attempt& attempt);
  // Has the ranks save and stop, unless they are leaving anyway.
  absl::Status Requeue(Attempt& attempt, const std::string& reason);
  absl::StatusOr<v1::Job> Halt(const std::string& id, v1::Job::State passing,
                               v1::Job::State resting);
  absl::Status TakeTurn(JobRecord& record);

  // With what its attempt has yet to store.
  absl::StatusOr<JobRecord> Load(const std::string& id);
  // Stores it, and then brings the queue and its attempt into line.
  absl::StatusOr<v1::Job> Save(JobRecord record,
                               const std::vector<v1::JobEvent>& events = {});
  void Track(const JobRecord& record,
             absl::Duration wait = absl::ZeroDuration());

  std::vector<int> FreeSlots();
  absl::StatusOr<Attempt*> FindAttempt(const std::string& token, int rank);

  const Options options_;
  JobStore& store_;
  Launcher& launcher_;
  const Machine machine_ = launcher_.machine();
  Endpoint endpoint_;
  const absl::Time start_time_ = options_.now();

  std::mutex mutex_;
  std::condition_variable changed_;
  Queue queue_;
  int64_t last_turn_ = 0;
  // By job.
  std::map<std::string, Attempt> attempts_;
  std::map<v1::Job::State, int64_t> attempts_ended_;
  bool stopping_ = false;
  // Launches every gang, as ranks may be tied to the thread that started them.
  std::thread thread_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_SCHEDULER_H_
