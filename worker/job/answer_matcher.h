#ifndef WORKER_JOB_ANSWER_MATCHER_H_
#define WORKER_JOB_ANSWER_MATCHER_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Reduces answers to the texts that `exact_match` compares. Its regular
// expressions are PCRE2's, which take what Python's `re` does. One that needs
// too many steps is an error. The texts need not be valid UTF-8.
class AnswerMatcher {
 public:
  // Reads the task's `pattern`, `match`, `ignore` and `ignore_case`.
  static absl::StatusOr<AnswerMatcher> Create(const v1::TaskSpec& task);

  // Returns nothing if the pattern finds no part of a model's answer.
  absl::StatusOr<std::optional<std::string>> Reduce(
      std::string_view answer) const;
  // A right answer in which the pattern finds nothing is taken whole.
  absl::StatusOr<std::string> ReduceExpected(std::string_view answer) const;

 private:
  class Regex;

  absl::StatusOr<std::string> Normalize(std::string_view part) const;

  // Is null without a pattern.
  std::shared_ptr<const Regex> pattern_;
  std::vector<std::shared_ptr<const Regex>> ignored_;
  bool takes_last_ = false;
  bool ignores_case_ = false;
};

}  // namespace traind

#endif  // WORKER_JOB_ANSWER_MATCHER_H_
