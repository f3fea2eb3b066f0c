#ifndef SERVER_STORE_LABEL_INDEX_H_
#define SERVER_STORE_LABEL_INDEX_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "traind/v1/job.pb.h"

namespace traind {

// Selects jobs as ListJobsRequest describes. An empty field selects all.
struct JobFilter {
  bool Selects(const v1::Job& job) const;

  std::string match;
  std::string tag;
};

// Maps names and tags to the numbers of the jobs that have or had them. The
// store's file has them only inside each job, so this lives in memory. It is
// thread-safe.
class LabelIndex {
 public:
  void Add(int64_t number, const v1::Job& job);
  void Remove(int64_t number, const v1::Job& job);

  // Returns the `most` lowest numbers above `after` that the filter may select.
  // `by_id` has those of the jobs whose id starts with the filter's `match`.
  std::set<int64_t> Find(const JobFilter& filter,
                         const std::set<int64_t>& by_id, int64_t after,
                         int64_t most) const;

 private:
  using Numbers = std::map<std::string, std::set<int64_t>>;

  mutable absl::Mutex mutex_;
  Numbers by_name_ ABSL_GUARDED_BY(mutex_);
  Numbers by_tag_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_STORE_LABEL_INDEX_H_
