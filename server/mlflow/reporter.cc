#include "server/mlflow/reporter.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <map>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "server/mlflow/api.h"
#include "server/mlflow/run_writer.h"

namespace traind {
namespace {

// Points are gathered for this long, so that a fast job needs few requests.
constexpr absl::Duration kInterval = absl::Seconds(1);
constexpr absl::Duration kLongestPause = absl::Seconds(15);
// These limit the wait at the end: in all, and since MLflow's last answer.
constexpr absl::Duration kStopTime = absl::Seconds(3);
constexpr absl::Duration kLastChanceTime = absl::Seconds(10);
constexpr int kJobsInAPage = 200;

class Reporter : public MlflowReporter {
 public:
  Reporter(Options options, JobStore& store)
      : options_(std::move(options)), store_(store) {
    store_.Observe([this](const JobRecord& record) { Note(record); });
    thread_ = std::async(std::launch::async, &Reporter::Run, this);
  }

  ~Reporter() override {
    store_.Observe(nullptr);
    {
      const absl::MutexLock lock(mutex_);
      stopping_ = true;
      deadline_ =
          absl::Now() + (options_.is_last_chance ? kLastChanceTime : kStopTime);
    }
    if (options_.is_last_chance &&
        thread_.wait_for(std::chrono::seconds(1)) != std::future_status::ready)
      std::cerr << "MLflow lacks the last points; waiting for it\n";
    thread_.wait();
  }

 private:
  // Holds a job that is not at rest, or whose run is behind.
  struct Followed {
    JobRecord record;
    std::unique_ptr<RunWriter> writer;
    bool is_behind = true;
    // Is the result of the last try.
    absl::Status fault;
    absl::Duration pause;
    absl::Time next_try;
    // Holds the lines that the job has yet to take.
    std::vector<std::string> lines;
  };

  // It runs inside the store's writes, so it only leaves a copy.
  void Note(const JobRecord& record) {
    if (!record.notes.has_mlflow()) return;
    const absl::MutexLock lock(mutex_);
    JobRecord& latest = changed_[record.job.id()];
    if (latest.job.sequence() <= record.job.sequence()) latest = record;
  }

  bool HasTime() {
    const absl::MutexLock lock(mutex_);
    return absl::Now() < deadline_;
  }

  Path MarkOf(const std::string& id) const { return options_.folder / id; }

  absl::Status FindUnsent() {
    for (const Path& mark : ListFolder(options_.folder)) {
      if (!HasTime()) return absl::OkStatus();
      if (absl::IsNotFound(store_.Get(mark.filename()).status()))
        RemoveAll(mark);
    }
    int64_t after = 0;
    do {
      ASSIGN_OR_RETURN(const JobStore::Page page,
                       store_.List(after, kJobsInAPage));
      for (const v1::Job& job : page.jobs) {
        if (!job.spec().report().has_mlflow() ||
            ReadFile(MarkOf(job.id())).value_or("") ==
                absl::StrCat(job.sequence()))
          continue;
        if (const auto record = store_.Get(job.id()); record.ok())
          Note(*record);
      }
      after = page.next;
    } while (after > 0 && HasTime());
    return absl::OkStatus();
  }

  // Returns true once the reporter is stopping.
  bool TakeChanges(absl::Duration wait) {
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&stopping_), wait);
    for (auto& [id, record] : std::exchange(changed_, {})) {
      Followed& job = followed_[id];
      if (record.job.sequence() < job.record.job.sequence()) continue;
      job.record = std::move(record);
      job.is_behind = true;
      if (job.writer != nullptr) continue;
      job.writer = std::make_unique<RunWriter>(
          api_, store_,
          [&job](const std::string& line) { job.lines.push_back(line); });
    }
    return stopping_;
  }

  void Advance(Followed& job) {
    const absl::StatusOr<bool> complete = job.writer->Advance(job.record);
    const absl::Status before = std::exchange(job.fault, complete.status());
    if (!complete.ok()) {
      job.pause = std::clamp(2 * job.pause, kInterval, kLongestPause);
      job.next_try = absl::Now() + job.pause;
      if (before.ok() && HasTime()) {
        job.lines.push_back(absl::StrCat("MLflow takes nothing for now (",
                                         job.fault.message(),
                                         "); what it misses is sent later"));
      }
      return;
    }
    if (!before.ok()) job.lines.emplace_back("MLflow answers again");
    job.pause = absl::ZeroDuration();
    job.is_behind = !*complete;
    const absl::MutexLock lock(mutex_);
    if (stopping_ && options_.is_last_chance)
      deadline_ = absl::Now() + kLastChanceTime;
  }

  // `trainctl run` shows the lines of its coordinator that start with "MLflow".
  void Log(const v1::Job& job, const std::string& line) const {
    std::cerr << EscapeLine(options_.is_last_chance
                                ? line
                                : absl::StrCat("Job ", job.id(), ": ", line)) +
                     "\n";
  }

  void PassOnLines(Followed& followed) const {
    const v1::Job& job = followed.record.job;
    std::vector<std::string>& lines = followed.lines;
    for (; !lines.empty(); lines.erase(lines.begin())) {
      const bool has_ranks = HasRanks(job.state());
      if (has_ranks && !options_.tell(job.id(), Printable(lines[0]))) return;
      if (!has_ranks || !options_.is_last_chance) Log(job, lines[0]);
    }
  }

  // Gives each job that is behind one turn. Returns true if one of them can go
  // on at once.
  bool TakeTurns() {
    bool has_more = false;
    for (auto next = followed_.begin(); next != followed_.end() && HasTime();) {
      auto& [id, job] = *next;
      if (job.is_behind && job.next_try <= absl::Now()) Advance(job);
      PassOnLines(job);
      has_more |= job.is_behind && job.fault.ok();
      if (job.is_behind || !IsAtRest(job.record.job.state())) {
        ++next;
        continue;
      }
      if (MakeFolders(options_.folder).ok()) {
        WriteFileAtomically(MarkOf(id), absl::StrCat(job.record.job.sequence()))
            .IgnoreError();
      }
      next = followed_.erase(next);
    }
    return has_more;
  }

  void Run() {
    if (const absl::Status found = FindUnsent(); !found.ok())
      std::cerr << "MLflow may lack earlier jobs: " << found.message() << "\n";
    for (bool has_more = true;
         !TakeChanges(has_more ? absl::ZeroDuration() : kInterval);)
      has_more = TakeTurns();
    Finish();
  }

  void Finish() {
    while (HasTime()) {
      for (auto& [id, job] : followed_) job.next_try = absl::InfinitePast();
      const bool has_more = TakeTurns();
      const bool retries =
          options_.is_last_chance &&
          std::ranges::any_of(followed_, [](const auto& entry) {
            return entry.second.is_behind;
          });
      if (!has_more && !retries) break;
      if (!has_more) absl::SleepFor(kInterval);
    }
    for (const auto& [id, job] : followed_) {
      if (job.is_behind) Log(job.record.job, DescribeUnsent(job));
    }
  }

  std::string DescribeUnsent(const Followed& job) const {
    std::string line =
        "MLflow has not got all of the job in " + job.record.job.output_dir();
    if (!job.fault.ok()) absl::StrAppend(&line, " (", job.fault.message(), ")");
    return line + (options_.is_last_chance
                       ? "; to send the rest, run this command again on the "
                         "same output folder"
                       : "; the next coordinator sends the rest");
  }

  const Options options_;
  JobStore& store_;
  const MlflowApi api_{options_.settings, [this] { return HasTime(); }};
  // Only the thread uses this. The key is the job's id.
  std::map<std::string, Followed> followed_;

  // No I/O happens under this lock.
  absl::Mutex mutex_;
  std::map<std::string, JobRecord> changed_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time deadline_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  std::future<void> thread_;
};

}  // namespace

std::unique_ptr<MlflowReporter> MlflowReporter::Start(Options options,
                                                      JobStore& store) {
  return std::make_unique<Reporter>(std::move(options), store);
}

}  // namespace traind
