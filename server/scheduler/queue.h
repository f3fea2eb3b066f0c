#ifndef SERVER_SCHEDULER_QUEUE_H_
#define SERVER_SCHEDULER_QUEUE_H_

#include <cstdint>
#include <map>
#include <ranges>
#include <string>
#include <utility>
#include <vector>
#include "absl/time/time.h"

namespace traind {

// Orders the jobs that want slots or have them. A higher priority comes first.
// Within a priority, the job that took its turn earlier comes first.
class Queue {
 public:
  struct Place {
    int priority;
    int64_t turn;

    bool operator<(const Place& other) const {
      return std::pair(other.priority, turn) < std::pair(priority, other.turn);
    }
  };
  struct Entry {
    std::string id;
    int ranks;
    // The job does not start before this time, but its slots are kept free.
    absl::Time not_before = absl::InfinitePast();

    bool operator==(const Entry& other) const = default;
  };

  void Put(Place place, Entry entry) {
    entries_.insert_or_assign(place, std::move(entry));
  }
  void Remove(Place place) { entries_.erase(place); }
  int64_t size() const { return entries_.size(); }
  auto InOrder() const { return std::views::values(entries_); }

  // Returns the jobs that should be running. It goes through the queue in
  // order, and takes each job that fits beside those taken before. A small job
  // therefore fills a gap, and gives it up as soon as that lets an earlier job
  // start.
  std::vector<Entry> Entitled(int slots) const {
    std::vector<Entry> chosen;
    for (auto next = entries_.begin(); next != entries_.end() && slots > 0;
         ++next) {
      const Entry& entry = next->second;
      if (entry.ranks > slots) continue;
      slots -= entry.ranks;
      chosen.push_back(entry);
    }
    return chosen;
  }

 private:
  std::map<Place, Entry> entries_;
};

}  // namespace traind

#endif  // SERVER_SCHEDULER_QUEUE_H_
