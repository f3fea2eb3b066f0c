#include "worker/evaluate/prefix_batch.h"

namespace traind {

int64_t PrefixBatch::CountShared(std::span<const int32_t> sequence) const {
  // The last token is only a target.
  const int64_t inputs = std::ssize(sequence) - 1;
  int64_t count = 0;
  while (count < inputs && count < std::ssize(places_) &&
         batch_.tokens[places_[count]] == sequence[count])
    ++count;
  return shares_ || (count == inputs && count == std::ssize(places_)) ? count
                                                                      : 0;
}

void PrefixBatch::Add(std::span<const int32_t> sequence, int64_t scored) {
  const int64_t inputs = std::ssize(sequence) - 1;
  if (const int64_t shared = CountShared(sequence); shared < inputs) {
    places_.resize(shared);
    const int64_t segment = std::ssize(batch_.cu_seqlens) - 1;
    for (int64_t i = 0; i < shared; ++i) {
      if (i == 0 || places_[i] != places_[i - 1] + 1)
        batch_.prefixes.push_back({segment, places_[i], 0});
      ++batch_.prefixes.back().count;
    }
    for (int64_t i = shared; i < inputs; ++i) {
      places_.push_back(batch_.size());
      batch_.AppendToken(sequence[i], i, /*dropout_key=*/0);
    }
    batch_.cu_seqlens.push_back(batch_.size());
    attended_tokens_ += inputs;
  }
  for (int64_t i = inputs - scored; i < inputs; ++i) {
    batch_.logit_indices.push_back(places_[i]);
    batch_.targets.push_back(sequence[i + 1]);
  }
}

}  // namespace traind
