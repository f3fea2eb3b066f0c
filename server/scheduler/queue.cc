#include "server/scheduler/queue.h"

#include <queue>
#include <set>
#include <tuple>

namespace traind {

// Hands out the slots of one choice, a priority at a time.
class Queue::Chooser {
 public:
  Chooser(int slots, const Policy& policy) : free_(slots), policy_(policy) {}

  bool done() const { return free_ == 0 && choice_.next; }
  Choice TakeChoice() { return std::move(choice_); }

  void ChooseFrom(const Level& level, const Usage& usage) {
    blocked_ = false;
    limited_.clear();
    for (const auto& [turn, entry] : level.placed) Offer(*entry);
    if (blocked_) KeepGaps(level);
    level.Walk(usage, [&](const Entry& entry) {
      if (chosen_.contains(&entry)) return true;
      // A user's small jobs must not keep that user's large one out for ever.
      if (limited_.contains(entry.owner)) return false;
      const bool was_blocked = blocked_;
      const bool taken = Offer(entry);
      if (blocked_ && !was_blocked) KeepGaps(level);
      return taken;
    });
    blocked_ = true;
    KeepGaps(level);
  }

 private:
  // Chooses the job if it fits, and notes the reason if it does not.
  bool Offer(const Entry& entry) {
    const int limit = policy_.SlotsOf(entry.owner);
    int& used = used_[entry.owner];
    // The job cannot start until the limit is raised, so it holds up no other.
    if (entry.ranks > limit) return false;
    if (entry.ranks > limit - used) {
      limited_.insert(entry.owner);
      choice_.limited.try_emplace(entry.owner, entry);
      return false;
    }
    if (entry.ranks > free_) {
      blocked_ = true;
      if (!choice_.next) choice_.next = entry;
      return false;
    }
    free_ -= entry.ranks;
    used += entry.ranks;
    chosen_.insert(&entry);
    choice_.entitled.emplace_back(entry).holds_place |= !blocked_;
    return true;
  }

  // A job in a gap makes way only for one that gets a place.
  void KeepGaps(const Level& level) {
    for (const auto& [turn, entry] : level.in_gaps) {
      if (!chosen_.contains(entry)) Offer(*entry);
    }
  }

  int free_;
  const Policy& policy_;
  SlotsByUser used_;
  std::set<const Entry*> chosen_;
  Choice choice_;
  // These two say what has held back the jobs of the present priority.
  bool blocked_ = false;
  std::set<std::string> limited_;
};

void Queue::Level::Walk(const Usage& usage,
                        const std::function<bool(const Entry&)>& visit) const {
  struct Cursor {
    bool operator<(const Cursor& other) const {
      return std::tie(used, at->first) > std::tie(other.used, other.at->first);
    }

    double used;
    ByTurn::const_iterator at, end;
  };
  std::priority_queue<Cursor> heads;
  for (const auto& [key, lane] : lanes)
    heads.push({usage.Of(key.first), lane.begin(), lane.end()});
  while (!heads.empty()) {
    Cursor first = heads.top();
    heads.pop();
    if (!visit(*first.at->second)) continue;
    ++first.at;
    if (first.at != first.end) heads.push(first);
  }
}

void Queue::Put(Entry entry) {
  entry.holds_place |= HoldsPlace(entry.id);
  Remove(entry.id);
  Entry& stored = entries_[entry.id];
  stored = std::move(entry);
  Level& level = levels_[stored.priority];
  if (stored.holds_place) {
    level.placed[stored.turn] = &stored;
    return;
  }
  level.lanes[{stored.owner, stored.ranks}][stored.turn] = &stored;
  if (stored.has_ranks) level.in_gaps[stored.turn] = &stored;
}

void Queue::Remove(const std::string& id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  const Entry& entry = found->second;
  Level& level = levels_.at(entry.priority);
  level.placed.erase(entry.turn);
  level.in_gaps.erase(entry.turn);
  if (const auto lane = level.lanes.find({entry.owner, entry.ranks});
      lane != level.lanes.end()) {
    lane->second.erase(entry.turn);
    if (lane->second.empty()) level.lanes.erase(lane);
  }
  if (level.placed.empty() && level.lanes.empty())
    levels_.erase(entry.priority);
  entries_.erase(found);
}

bool Queue::HoldsPlace(const std::string& id) const {
  const auto found = entries_.find(id);
  return found != entries_.end() && found->second.holds_place;
}

void Queue::DropPlace(const std::string& id) {
  if (!HoldsPlace(id)) return;
  Entry entry = entries_.at(id);
  entry.holds_place = false;
  Remove(id);
  Put(std::move(entry));
}

Queue::Choice Queue::Choose(int slots, const Policy& policy,
                            const Usage& usage) {
  Chooser chooser(slots, policy);
  for (const auto& [priority, level] : levels_) {
    if (chooser.done()) break;
    chooser.ChooseFrom(level, usage);
  }
  Choice choice = chooser.TakeChoice();
  for (const Entry& entry : choice.entitled) {
    if (entry.holds_place && !HoldsPlace(entry.id)) Put(entry);
  }
  return choice;
}

std::vector<std::string> Queue::ListWaiting(int most,
                                            const Usage& usage) const {
  std::vector<std::string> ids;
  const auto add = [&](const Entry& entry) {
    if (std::ssize(ids) == most) return false;
    if (!entry.has_ranks) ids.push_back(entry.id);
    return true;
  };
  for (const auto& [priority, level] : levels_) {
    if (std::ssize(ids) == most) break;
    for (const auto& [turn, entry] : level.placed) add(*entry);
    level.Walk(usage, add);
  }
  return ids;
}

}  // namespace traind
