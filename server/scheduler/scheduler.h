#ifndef SERVER_SCHEDULER_SCHEDULER_H_
#define SERVER_SCHEDULER_SCHEDULER_H_

#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "common/status.h"
#include "server/launch/launcher.h"
#include "server/scheduler/outcome.h"
#include "server/store/job_store.h"
#include "traind/v1/job_service.pb.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// Takes jobs from submission to a final state, in order, as slots come free.
// It is the store's only writer. Thread-safe.
//
// Call Start once, and Stop before destroying it.
class Scheduler {
 public:
  struct Options {
    // A rank takes one slot. On CUDA, slot i has GPU i modulo `gpus`.
    int slots = 1;
    int gpus = 0;
    // Shared evenly among the slots.
    int cores = 1;
    // Holds the output of jobs that name no folder.
    Path jobs_folder;
    // How long ranks may take to stop by themselves before they are killed.
    std::chrono::milliseconds grace{3000};
  };

  // `store` and `launcher` must outlive it.
  Scheduler(Options options, JobStore& store, Launcher& launcher);

  // Takes over the store's queued jobs, and fails those that were running.
  // Ranks will call `address`.
  absl::Status Start(std::string address);
  // Kills the running jobs' ranks and fails them. Queued jobs stay queued.
  void Stop();

  absl::StatusOr<v1::Job> Submit(const v1::SubmitJobRequest& request);
  absl::StatusOr<v1::Job> Cancel(const std::string& id);

  // For ranks. A token of no running attempt is UNAUTHENTICATED. Register waits
  // until rank 0 has registered, or the attempt is over.
  absl::StatusOr<v1::RegisterResponse> Register(
      const std::string& token, const v1::RegisterRequest& request);
  absl::Status Report(const std::string& token,
                      const v1::ReportRequest& request);

 private:
  using Clock = std::chrono::steady_clock;

  // A job that has ranks.
  struct Attempt {
    v1::Job job;
    std::string token;
    std::vector<int> slots;
    Outcome outcome;
    std::optional<File> output_claim;
    std::string store_address;
    std::optional<Clock::time_point> kill_time;
    std::unique_ptr<Gang> gang;
  };

  // Everything below runs under `mutex_`.
  void Run();
  void LaunchWhatFits();
  absl::Status Launch(Attempt& attempt);
  void React(Attempt& attempt);
  void Conclude(Attempt& attempt);
  std::vector<int> FreeSlots() const;
  absl::StatusOr<Attempt*> FindAttempt(const std::string& token, int rank);
  absl::Status Move(v1::Job& job, v1::Job::State state, std::string message);

  const Options options_;
  JobStore& store_;
  Launcher& launcher_;
  std::string address_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<v1::Job> queue_;
  std::list<Attempt> attempts_;
  bool stopping_ = false;
  // Launches every gang, as local ranks die with the thread that started them.
  std::thread thread_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_SCHEDULER_H_
