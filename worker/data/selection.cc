#include "worker/data/selection.h"

#include <algorithm>
#include <utility>
#include <vector>
#include "worker/data/permutation.h"

namespace traind {

int64_t Order::SampleOf(int64_t draw, int64_t size,
                        uint64_t content_hash) const {
  if (!shuffle) return draw % size;
  return Permute(draw % size, size,
                 CombineKeys(CombineKeys(seed, content_hash), draw / size));
}

void DropRepeats(int64_t size, Selection& selection) {
  const int64_t end = selection.first() + selection.count();
  for (int64_t start = (selection.first() + size - 1) / size * size;
       start + size <= end; start += size) {
    const auto next = std::ranges::lower_bound(selection.untrained(), start);
    if (next != selection.untrained().end() && *next < start + size) continue;
    selection.set_first(start);
    selection.set_count(size);
    selection.clear_untrained();
    return;
  }
}

std::optional<Source> Select(const Source& source, const Selection& selection) {
  const Source fitted = source.Refit(selection.max_seq_len());
  if (fitted.size() == 0) return std::nullopt;
  std::vector<int64_t> gaps;
  for (const int64_t draw : selection.untrained())
    gaps.push_back(draw - selection.first() - std::ssize(gaps));
  const Order order{selection.shuffle(),
                    static_cast<uint64_t>(selection.seed())};
  return fitted.Subset(
      selection.count() - selection.untrained_size(),
      [order, gaps = std::move(gaps), first = selection.first(),
       size = fitted.size(), hash = source.content_hash()](int64_t i) {
        return order.SampleOf(first + SkipGaps(i, gaps), size, hash);
      });
}

}  // namespace traind
