// The part of JobStore that selects jobs by their ids, names and tags.

#include <set>

#include "server/store/job_store.h"

namespace traind {
namespace {

// Other reads get their turn after this many jobs.
constexpr int64_t kJobsInARead = 200;

}  // namespace

absl::Status JobStore::IndexNewJobs() {
  const absl::MutexLock lock(indexing_mutex_);
  while (true) {
    ASSIGN_OR_RETURN(
        const std::vector<std::string> columns,
        Read("SELECT number, job FROM jobs WHERE number > ? ORDER BY number "
             "LIMIT ?",
             {last_indexed_, kJobsInARead}));
    if (columns.empty()) return absl::OkStatus();
    for (size_t i = 0; i < columns.size(); i += 2) {
      last_indexed_ = std::stoll(columns[i]);
      // One damaged record must not keep all others from being found.
      if (v1::Job job; ParseColumn(columns[i + 1], job).ok())
        labels_.Add(last_indexed_, job);
    }
  }
}

absl::StatusOr<JobStore::Page> JobStore::Search(const JobFilter& filter,
                                                int64_t after, int64_t limit) {
  if (filter.match.empty() && filter.tag.empty()) return List(after, limit);
  RETURN_IF_ERROR(IndexNewJobs());
  std::set<int64_t> by_id;
  if (!filter.match.empty()) {
    // No id has the byte 0xFF, so this range has those with the given start.
    ASSIGN_OR_RETURN(const std::vector<std::string> numbers,
                     Read("SELECT number FROM jobs WHERE id >= ? AND id < ?",
                          {filter.match, filter.match + '\xff'}));
    for (const std::string& number : numbers) by_id.insert(std::stoll(number));
  }
  Page page;
  int64_t read = 0;
  size_t bytes = 0;
  for (const int64_t number : labels_.Find(filter, by_id, after, limit + 1)) {
    ASSIGN_OR_RETURN(const std::vector<std::string> found,
                     Read("SELECT job FROM jobs WHERE number = ?", {number}));
    if (!found.empty()) bytes += found[0].size();
    if (read == limit || (read > 0 && bytes > kMaxPageBytes)) {
      page.next = after;
      break;
    }
    ++read;
    after = number;
    if (found.empty()) continue;
    v1::Job job;
    RETURN_IF_ERROR(ParseColumn(found[0], job));
    if (filter.Selects(job)) page.jobs.push_back(std::move(job));
  }
  return page;
}

}  // namespace traind
