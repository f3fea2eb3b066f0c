#include "server/scheduler/wait_reasons.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace traind {
namespace {

std::string Slots(int count) {
  return absl::StrCat(count, count == 1 ? " slot" : " slots");
}

}  // namespace

void WaitReasons::Publish(Queue::Choice choice, SlotsByUser in_use,
                          absl::Time now) {
  const absl::MutexLock lock(mutex_);
  chosen_.clear();
  for (const Queue::Entry& entry : choice.entitled) {
    if (!entry.has_ranks) chosen_[entry.id] = entry.not_before - now;
  }
  next_ = std::move(choice.next);
  limited_ = std::move(choice.limited);
  in_use_ = std::move(in_use);
  free_ = slots_;
  for (const auto& [user, slots] : in_use_) free_ -= slots;
}

std::string WaitReasons::Explain(const v1::Job& job) const {
  const absl::ReaderMutexLock lock(mutex_);
  const int ranks = job.spec().resources().ranks();
  if (const auto chosen = chosen_.find(job.id()); chosen != chosen_.end()) {
    if (chosen->second > absl::ZeroDuration()) {
      return "it starts again in " +
             absl::FormatDuration(absl::Ceil(chosen->second, absl::Seconds(1)));
    }
    const bool has_room =
        ranks <= free_ && ranks <= policy_.SlotsOf(job.owner()) - UsedBy(job);
    return has_room ? "it is about to start"
                    : "other jobs are saving, and will leave it their slots";
  }
  if (std::string limit = ExplainLimit(job); !limit.empty()) return limit;
  // The job may be newer than the latest round.
  if (!next_ && ranks <= free_) return "it is about to start";
  return absl::StrCat("it needs ", Slots(ranks), ", with ", std::max(free_, 0),
                      " of ", slots_, " free", ExplainOrder(job));
}

int WaitReasons::UsedBy(const v1::Job& job) const {
  const auto own = in_use_.find(job.owner());
  return own == in_use_.end() ? 0 : own->second;
}

std::string WaitReasons::ExplainLimit(const v1::Job& job) const {
  const int ranks = job.spec().resources().ranks();
  const int limit = policy_.SlotsOf(job.owner());
  const int used = UsedBy(job);
  const auto first = limited_.find(job.owner());
  const bool is_over = ranks > limit - used;
  if (!is_over && first == limited_.end()) return "";
  const std::string rule = absl::StrCat(job.owner(), " may use ", Slots(limit));
  if (ranks > limit) return absl::StrCat(rule, ", and it needs ", ranks);
  if (is_over || first->second.id == job.id())
    return absl::StrCat(rule, ", and is using ", used);
  return absl::StrCat(rule, ", and job ", first->second.id, " is ahead of it");
}

std::string WaitReasons::ExplainOrder(const v1::Job& job) const {
  if (!next_) return "";
  if (next_->id == job.id()) return "; it is next";
  const std::string ahead = absl::StrCat("; job ", next_->id, " is next, as ");
  if (next_->priority > policy_.PriorityOf(job))
    return ahead + "it has a higher priority";
  if (next_->holds_place || next_->owner == job.owner())
    return ahead + "it came first";
  return absl::StrCat(ahead, next_->owner, " has used no more than ",
                      job.owner());
}

}  // namespace traind
