#include "worker/data/mix.h"

#include <algorithm>
#include <bit>

namespace traind {

void Mix::SetShare(int64_t position, int64_t billionths) {
  if (!phases_.empty() && phases_.back().billionths == billionths) return;
  // A share that never held leaves no trace.
  if (position == 0) phases_.clear();
  phases_.push_back(
      {position, billionths, phases_.empty() ? 0 : CountBySamples(position)});
  Forget(position);
}

void Mix::Forget(int64_t position) {
  const absl::MutexLock lock(cache_->mutex);
  cache_->blocks.resize(
      std::min<int64_t>(cache_->blocks.size(), position / 64));
}

const Mix::Phase& Mix::PhaseOf(int64_t position) const {
  return *std::prev(
      std::ranges::upper_bound(phases_, position, {}, &Phase::position));
}

int64_t Mix::CountBySamples(int64_t length) const {
  const Phase& phase = PhaseOf(length);
  return phase.replayed +
         __int128{length - phase.position} * phase.billionths / kBillion;
}

Mix::Block Mix::BlockAt(int64_t index, TokensOf tokens_of) const {
  const absl::MutexLock lock(cache_->mutex);
  while (std::ssize(cache_->blocks) <= index) {
    Block block = cache_->blocks.empty() ? Block() : cache_->blocks.back();
    block.replay_bits = 0;
    for (int bit = 0; bit < 64; ++bit) {
      const int64_t position = 64 * std::ssize(cache_->blocks) + bit;
      const int64_t share = PhaseOf(position).billionths;
      if (block.surplus < 0) {
        block.replay_bits |= uint64_t{1} << bit;
        block.surplus += tokens_of({1, block.replayed++}) * (kBillion - share);
      } else {
        block.surplus -= tokens_of({0, position - block.replayed}) * share;
      }
    }
    cache_->blocks.push_back(block);
  }
  return cache_->blocks[index];
}

int64_t Mix::CountReplayed(int64_t length, TokensOf tokens_of) const {
  if (!by_tokens_) return CountBySamples(length);
  const Block block = BlockAt(length / 64, tokens_of);
  return block.replayed - std::popcount(block.replay_bits >> length % 64);
}

Draw Mix::At(int64_t position, TokensOf tokens_of) const {
  const int64_t before = CountReplayed(position, tokens_of);
  if (CountReplayed(position + 1, tokens_of) > before) return {1, before};
  return {0, position - before};
}

int64_t Mix::LengthHolding(int64_t new_samples, TokensOf tokens_of) const {
  if (!by_tokens_) {
    auto phase = phases_.rbegin();
    while (phase->position - phase->replayed > new_samples) ++phase;
    const __int128 missing = new_samples - (phase->position - phase->replayed);
    return phase->position +
           missing * kBillion / (kBillion - phase->billionths);
  }
  // This advances to the position of the next new sample after those.
  int64_t length = 0;
  while (const int64_t missing =
             new_samples + 1 - (length - CountReplayed(length, tokens_of)))
    length += missing;
  return length - 1;
}

}  // namespace traind
