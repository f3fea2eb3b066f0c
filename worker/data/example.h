#ifndef WORKER_DATA_EXAMPLE_H_
#define WORKER_DATA_EXAMPLE_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace traind {

inline constexpr int32_t kNoLabel = -100;

struct Example {
  std::vector<int32_t> tokens;
  // The labels are not shifted, as in Transformers. Each is the token itself if
  // it is trained on, and kNoLabel otherwise.
  std::vector<int32_t> labels;
  // Attention and position ids stay within a segment. The first segment starts
  // at 0. A segment's first token has no label, because nothing predicts it.
  std::vector<int32_t> segment_starts;
  // Is set for a preference. The tokens before it are the prompt with the
  // chosen answer, and the others the prompt with the rejected one. Each half
  // is a segment, unless it is empty because only one answer was judged.
  std::optional<int32_t> rejected_start;

  // Takes two examples of at most one segment each.
  static Example Preference(Example chosen, const Example& rejected) {
    chosen.rejected_start = chosen.tokens.size();
    if (!rejected.tokens.empty())
      chosen.segment_starts.push_back(chosen.tokens.size());
    chosen.tokens.insert(chosen.tokens.end(), rejected.tokens.begin(),
                         rejected.tokens.end());
    chosen.labels.insert(chosen.labels.end(), rejected.labels.begin(),
                         rejected.labels.end());
    return chosen;
  }

  // These return the halves of a preference.
  Example Chosen() const { return Slice(0, rejected_start.value_or(0)); }
  Example Rejected() const {
    return Slice(rejected_start.value_or(0), tokens.size());
  }

  // Counts the first tokens that both halves of a pair have, and whose logits
  // the rejected half does not need.
  int64_t SharedPrompt() const {
    const int64_t second = rejected_start.value_or(0);
    int64_t count = 0;
    while (count < second && second + count + 1 < std::ssize(tokens) &&
           tokens[count] == tokens[second + count] &&
           labels[second + count + 1] == kNoLabel)
      ++count;
    return count;
  }

  int64_t TrainedTokens() const {
    return labels.size() - std::ranges::count(labels, kNoLabel);
  }

 private:
  Example Slice(size_t begin, size_t end) const {
    if (begin == end) return {};
    return {{tokens.begin() + begin, tokens.begin() + end},
            {labels.begin() + begin, labels.begin() + end},
            {0}};
  }
};

}  // namespace traind

#endif  // WORKER_DATA_EXAMPLE_H_
