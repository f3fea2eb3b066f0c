// Holds the fakes and the fixture of the scheduler's tests.
#ifndef SERVER_SCHEDULER_TEST_RIG_H_
#define SERVER_SCHEDULER_TEST_RIG_H_

#include <array>
#include <atomic>
#include "absl/synchronization/mutex.h"
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"
#include "google/protobuf/text_format.h"
#include "server/scheduler/scheduler.h"

namespace traind {

// Stands for the ranks of one launch. They exit when they are killed or when
// the test says so.
struct Launched {
  static constexpr int kRunning = 1000;

  // Ends a rank that still runs. If `how` is above 0, it is the signal that
  // ended the rank.
  void Exit(int rank, int how) {
    int running = kRunning;
    exits[rank].compare_exchange_strong(running, how);
  }
  void ExitAll(int how) {
    for (int rank = 0; rank < std::ssize(exits); ++rank) Exit(rank, how);
  }
  void Tell(const Gang::News& latest) {
    const absl::MutexLock lock(mutex);
    news = latest;
  }
  bool WasSeenWaiting() {
    const absl::MutexLock lock(mutex);
    return !observed.waiting.empty();
  }
  int ranks() const { return request.ranks; }

  GangRequest request;
  std::array<std::atomic<int>, 4> exits{kRunning, kRunning, kRunning, kRunning};
  std::atomic<int> terminations = 0;
  std::atomic<bool> out_of_memory = false;
  absl::Mutex mutex;
  Gang::News news ABSL_GUARDED_BY(mutex);
  // Holds the news that the scheduler saw last.
  Gang::News observed ABSL_GUARDED_BY(mutex);
};

class FakeLauncher : public Launcher {
 public:
  // Call this before a scheduler is given the launcher.
  void Configure(Machine machine, bool leaves_ranks) {
    machine_ = machine;
    leaves_ranks_ = leaves_ranks;
  }

  Machine machine() const override { return machine_; }
  bool leaves_ranks() const override { return leaves_ranks_; }
  std::string_view stop_notice() const override { return "Stopping."; }
  Endpoint EndpointForRanks(
      const CoordinatorEndpoints& coordinator) const override {
    return coordinator.on_host;
  }
  void Start() override { Note("Start"); }
  void Stop() override { Note("Stop"); }
  absl::StatusOr<std::unique_ptr<Gang>> Launch(
      const GangRequest& request) override {
    Note("Launch");
    gangs_.at(count_).request = request;
    const int index = count_++;
    const absl::MutexLock lock(mutex_, absl::Condition(&launches_return_));
    return GangNamed(absl::StrCat(index));
  }
  std::unique_ptr<Gang> Adopt(const std::string& name) override {
    Note("Adopt");
    return GangNamed(name);
  }

  // Returns the names of the calls since the last time that it was called.
  std::vector<std::string> TakeCalls() {
    const absl::MutexLock lock(mutex_);
    return std::exchange(calls_, {});
  }
  // While this is false, Launch starts the ranks and then blocks.
  void LetLaunchesReturn(bool allowed) {
    const absl::MutexLock lock(mutex_);
    launches_return_ = allowed;
  }

  int count() const { return count_; }
  Launched& Await(int index) {
    EXPECT_TRUE(Eventually([&] { return count_ > index; }));
    return gangs_[index];
  }
  // Cuts the existing Gang objects off from their ranks, as a crash would.
  // Those objects then see the ranks as having exited.
  void Disown() { ++era_; }
  void EndAll() {
    for (Launched& gang : gangs_) gang.ExitAll(SIGTERM);
  }

 private:
  class FakeGang : public Gang {
   public:
    FakeGang(Launched& launched, std::string name, const std::atomic<int>& era)
        : launched_(launched),
          name_(std::move(name)),
          era_(era),
          own_era_(era) {}
    std::string Name() const override { return name_; }
    int Pid(int rank) const override { return 100 + rank; }
    std::optional<ExitStatus> Exit(int rank) override {
      const int how = era_ == own_era_ ? launched_.exits[rank].load() : SIGTERM;
      return how == Launched::kRunning
                 ? std::nullopt
                 : std::optional(ExitStatus{.signal = how});
    }
    bool RanOutOfMemory(int /*rank*/) override {
      return launched_.out_of_memory;
    }
    News Observe() override {
      const absl::MutexLock lock(launched_.mutex);
      return launched_.observed = launched_.news;
    }
    void Terminate() override { launched_.terminations += era_ == own_era_; }
    void Kill() override {
      if (era_ == own_era_) launched_.ExitAll(SIGKILL);
    }

   private:
    Launched& launched_;
    std::string name_;
    const std::atomic<int>& era_;
    const int own_era_;
  };

  std::unique_ptr<Gang> GangNamed(const std::string& name) {
    return std::make_unique<FakeGang>(gangs_.at(std::stoi(name)), name, era_);
  }
  void Note(std::string call) {
    const absl::MutexLock lock(mutex_);
    calls_.push_back(std::move(call));
  }

  Machine machine_;
  bool leaves_ranks_ = false;
  absl::Mutex mutex_;
  bool launches_return_ ABSL_GUARDED_BY(mutex_) = true;
  std::vector<std::string> calls_ ABSL_GUARDED_BY(mutex_);
  std::array<Launched, 16> gangs_;
  std::atomic<int> count_ = 0;
  std::atomic<int> era_ = 0;
};

// Runs a scheduler whose ranks and clock the test controls.
class SchedulerRig : public FolderTest {
 protected:
  void Start(Machine machine = {.slots = 2},
             const Endpoint& endpoint = {"address"}) {
    launcher_.Configure(machine, on_cluster_);
    scheduler_ = std::make_unique<Scheduler>(
        Scheduler::Options{
            .state = {.root = folder(), .restricted = false},
            .max_queue = 6,
            .now = [this] { return absl::FromUnixSeconds(seconds_); },
            .policy = policy_},
        *store_, launcher_);
    ASSERT_OK(scheduler_->Recover());
    scheduler_->Start(endpoint);
  }
  void TearDown() override {
    launcher_.EndAll();
    if (scheduler_ != nullptr) scheduler_->Stop();
  }

  // Returns a request for a small job. `more` adds YAML keys to its spec.
  static v1::SubmitJobRequest Request(int ranks, const std::string& more = "") {
    v1::SubmitJobRequest request;
    *request.mutable_spec() = Unwrap(ParseSpec(
        "{model: {from: m}, data: {train: [{path: /a}]}, " + more + "}",
        "test"));
    request.mutable_spec()->mutable_resources()->set_ranks(ranks);
    return request;
  }
  std::string Submit(int ranks, const std::string& more = "",
                     const std::string& user = "ann") {
    return Unwrap(scheduler_->Submit(user, Request(ranks, more))).id();
  }

  absl::StatusOr<v1::Job> Resume(const std::string& id, int ranks,
                                 bool start_over = false) {
    v1::ResumeJobRequest request;
    request.set_id(id);
    request.set_ranks(ranks);
    request.set_start_over(start_over);
    return scheduler_->Resume(request);
  }

  v1::Job Get(const std::string& id) { return Unwrap(store_->Get(id)).job; }
  v1::Job Await(const std::string& id, v1::Job::State state) {
    EXPECT_TRUE(Eventually([&] { return Get(id).state() == state; }))
        << Get(id).DebugString();
    return Get(id);
  }

  absl::Status Report(Launched& gang, int rank, const std::string& text) {
    return Ask(gang, rank, text).status();
  }
  absl::StatusOr<v1::ReportResponse> Ask(Launched& gang, int rank,
                                         const std::string& text = "") {
    v1::ReportRequest report;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &report));
    report.set_rank(rank);
    return scheduler_->Report(gang.request.coordinator.token, report);
  }
  // Makes every rank send `text` as its last report and then exit.
  void End(Launched& gang, const std::string& text) {
    for (int rank = 0; rank < gang.ranks(); ++rank)
      ASSERT_OK(Report(gang, rank, "last: true " + text));
    gang.ExitAll(0);
  }
  void Succeed(Launched& gang) { End(gang, "summary {parameters: 7}"); }
  void SaveWhenTold(Launched& gang) {
    ASSERT_TRUE(Eventually([&] { return gang.terminations > 0; }));
    End(gang, "stopped: true");
  }

  std::unique_ptr<JobStore> store_ = Unwrap(JobStore::Open(folder() / "store"));
  FakeLauncher launcher_;
  bool on_cluster_ = false;
  Policy policy_;
  std::atomic<int64_t> seconds_ = 0;
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_TEST_RIG_H_
