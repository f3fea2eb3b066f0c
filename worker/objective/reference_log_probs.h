#ifndef WORKER_OBJECTIVE_REFERENCE_LOG_PROBS_H_
#define WORKER_OBJECTIVE_REFERENCE_LOG_PROBS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "worker/data/example.h"

namespace traind {

// Holds the log-probabilities that a job's starting model gives the answers of
// preferences. It finds a preference by its tokens.
class ReferenceLogProbs {
 public:
  struct Entry {
    double chosen, rejected;
  };

  static uint64_t KeyOf(const Example& preference);

  // `model` identifies the starting model and its precision.
  explicit ReferenceLogProbs(uint64_t model = 0) : model_(model) {}
  // Reads what Serialize gave. The result is empty if that is damaged or
  // belongs to another model, as all of it can be computed again.
  static ReferenceLogProbs Parse(std::string_view bytes, uint64_t model);
  std::string Serialize() const;

  int64_t size() const { return entries_.size(); }
  bool Has(uint64_t key) const { return entries_.contains(key); }
  void Add(uint64_t key, Entry entry) { entries_[key] = entry; }
  // Throws if the preference was never added.
  Entry Of(const Example& preference) const {
    return entries_.at(KeyOf(preference));
  }

 private:
  uint64_t model_;
  absl::flat_hash_map<uint64_t, Entry> entries_;
};

}  // namespace traind

#endif  // WORKER_OBJECTIVE_REFERENCE_LOG_PROBS_H_
