#include "server/store/label_index.h"

#include <algorithm>
#include <iterator>

namespace traind {

bool JobFilter::Selects(const v1::Job& job) const {
  return (job.name() == match || job.id().starts_with(match)) &&
         (tag.empty() || std::ranges::count(job.spec().tags(), tag) > 0);
}

void LabelIndex::Add(int64_t number, const v1::Job& job) {
  const absl::MutexLock lock(mutex_);
  by_name_[job.name()].insert(number);
  for (const std::string& tag : job.spec().tags()) by_tag_[tag].insert(number);
}

void LabelIndex::Remove(int64_t number, const v1::Job& job) {
  const auto remove = [number](Numbers& numbers, const std::string& label) {
    numbers[label].erase(number);
    if (numbers[label].empty()) numbers.erase(label);
  };
  const absl::MutexLock lock(mutex_);
  remove(by_name_, job.name());
  for (const std::string& tag : job.spec().tags()) remove(by_tag_, tag);
}

std::set<int64_t> LabelIndex::Find(const JobFilter& filter,
                                   const std::set<int64_t>& by_id,
                                   int64_t after, int64_t most) const {
  const absl::ReaderMutexLock lock(mutex_);
  const std::set<int64_t> none;
  const auto numbers_of = [&](const Numbers& numbers,
                              const std::string& label) {
    const auto found = numbers.find(label);
    return found == numbers.end() ? &none : &found->second;
  };
  const std::set<int64_t>* tagged = numbers_of(by_tag_, filter.tag);
  const std::set<int64_t>* labelled =
      filter.match.empty() ? tagged : numbers_of(by_name_, filter.match);
  std::set<int64_t> found;
  for (const std::set<int64_t>* numbers : {labelled, &by_id}) {
    int64_t taken = 0;
    for (auto at = numbers->upper_bound(after);
         at != numbers->end() && taken < most; ++at) {
      if (!filter.tag.empty() && !tagged->contains(*at)) continue;
      found.insert(*at);
      ++taken;
    }
  }
  while (std::ssize(found) > most) found.erase(std::prev(found.end()));
  return found;
}

}  // namespace traind
