#ifndef SERVER_UPKEEP_HOUSEKEEPER_H_
#define SERVER_UPKEEP_HOUSEKEEPER_H_

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "server/scheduler/scheduler.h"

namespace traind {

// Says how much of the old checkpoints and the caches is kept.
struct Retention {
  // Takes the values of --retention-age and --retention-size. Either may be
  // empty.
  static absl::StatusOr<Retention> Parse(const std::string& age,
                                         const std::string& size);

  bool has_limit() const {
    return age != Retention().age || bytes != Retention().bytes;
  }

  // Counts from a job's end, or from the last use of an entry of a cache.
  absl::Duration age = absl::InfiniteDuration();
  // Limits all checkpoints and caches together. The oldest go first.
  int64_t bytes = std::numeric_limits<int64_t>::max();
};

// Measures the jobs' folders, and removes what retention no longer keeps. That
// may take long, so it has a thread of its own.
class Housekeeper {
 public:
  struct Options {
    StateFolder state;
    Retention retention;
    // Lists the folders that ranks use as XDG_CACHE_HOME.
    std::vector<Path> cache_homes;
  };

  // `store` and `scheduler` must outlive the housekeeper.
  Housekeeper(Options options, JobStore& store, Scheduler& scheduler)
      : options_(std::move(options)), store_(store), scheduler_(scheduler) {}
  ~Housekeeper();

  // Starts the thread, which calls the other methods whenever they are due.
  void Start();
  // Measures each running job that has a new checkpoint, or was last measured a
  // while ago.
  void MeasureRunningJobs(absl::Time now);
  absl::Status Sweep(absl::Time now);

 private:
  void Run();
  // Returns the bytes of checkpoints that the job has afterwards.
  int64_t Tend(const JobStore::Holding& holding, bool remove);
  // Returns the time since which an entry of a cache may be in use.
  absl::Time InUseSince(absl::Time now);

  const Options options_;
  JobStore& store_;
  Scheduler& scheduler_;
  // Maps each running job to its checkpoint's step when it was last measured,
  // and to that time.
  std::map<std::string, std::pair<int64_t, absl::Time>> measured_;
  // Maps each job that has nothing left to remove to its `update_time` then.
  std::map<std::string, absl::Time> exhausted_;
  bool was_over_size_ = false;
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace traind

#endif  // SERVER_UPKEEP_HOUSEKEEPER_H_
