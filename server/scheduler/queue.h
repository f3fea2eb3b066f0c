#ifndef SERVER_SCHEDULER_QUEUE_H_
#define SERVER_SCHEDULER_QUEUE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/time/time.h"
#include "server/scheduler/policy.h"
#include "server/scheduler/usage.h"

namespace traind {

// Orders the jobs that want slots or have them, and chooses those that should
// run. A higher priority comes first. Within a priority come first the jobs
// that hold a place, and then the others, by how little their owners have used.
// Among equals, the earlier turn comes first.
//
// A job gets a place when it is chosen while no job ahead of it in its priority
// lacks room. It keeps that place however much its owner then uses, so two
// users never take slots from each other by turns.
//
// The cost of a choice depends on the numbers of slots, users and job sizes,
// and not on the length of the queue. This class is not thread-safe.
class Queue {
 public:
  struct Entry {
    std::string id;
    std::string owner;
    int priority = 0;
    // No two entries have the same turn.
    int64_t turn = 0;
    int ranks = 1;
    bool has_ranks = false;
    bool holds_place = false;
    // The job does not start before this time, but its slots are kept free.
    absl::Time not_before = absl::InfinitePast();
  };
  struct Choice {
    // Holds the jobs that should be running.
    std::vector<Entry> entitled;
    // Holds the first job for which too few slots are left.
    std::optional<Entry> next;
    // Maps each user whose limit holds a job back to the first such job.
    std::map<std::string, Entry> limited;
  };

  // Adds or replaces the entry of that id. A place that it held is kept.
  void Put(Entry entry);
  void Remove(const std::string& id);
  int64_t size() const { return entries_.size(); }
  bool HoldsPlace(const std::string& id) const;
  void DropPlace(const std::string& id);

  // Goes through the queue in order, and chooses each job that fits beside
  // those chosen before it. A small job therefore fills a gap, and gives it up
  // as soon as that lets a job ahead of it take its place.
  Choice Choose(int slots, const Policy& policy, const Usage& usage);
  // Returns the ids of the first jobs that have no ranks, in order.
  std::vector<std::string> ListWaiting(int most, const Usage& usage) const;

 private:
  class Chooser;
  using ByTurn = std::map<int64_t, const Entry*>;

  // Holds the jobs of one priority.
  struct Level {
    // Calls `visit` for the jobs without a place, in order. Once it returns
    // false for a job, that owner's later jobs of the same size are passed
    // over.
    void Walk(const Usage& usage,
              const std::function<bool(const Entry&)>& visit) const;

    ByTurn placed;
    // Holds the jobs without a place, by their owner and their number of ranks.
    std::map<std::pair<std::string, int>, ByTurn> lanes;
    // Holds those of `lanes` that run in a gap.
    ByTurn in_gaps;
  };

  absl::node_hash_map<std::string, Entry> entries_;
  std::map<int, Level, std::greater<>> levels_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_QUEUE_H_
