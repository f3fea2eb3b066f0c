#include "kernels/cpu/strip_queue.h"

namespace traind::kernels::cpu {
namespace {

// A thief must pack the right factor again, which takes about as long as
// multiplying this many rows.
constexpr int64_t kPackingRows = 24;

}  // namespace

std::optional<Strip> StripQueue::Next(int worker) {
  Share& own = shares_[worker];
  std::unique_lock lock(own.mutex);
  while (true) {
    if (const std::optional<Strip> strip = Advance(own.rows)) return strip;
    own.rows = {};
    lock.unlock();
    std::optional<Rows> rows = TakeBlock(worker);
    if (!rows) rows = Steal();
    if (!rows) return std::nullopt;
    lock.lock();
    own.rows = *rows;
  }
}

std::optional<Strip> StripQueue::Advance(Rows& rows) const {
  if (Remaining(rows) == 0) return std::nullopt;
  Strip& strip = rows.latest;
  int64_t first = strip.rows.end();
  if (first == rows.end) {
    first = rows.first;
    ++strip.slice;
  }
  strip.rows = {first, std::min(strip_rows_, rows.end - first)};
  return strip;
}

int64_t StripQueue::Remaining(const Rows& rows) const {
  return rows.end - rows.latest.rows.end() +
         (slices_ - 1 - rows.latest.slice) * (rows.end - rows.first);
}

std::optional<StripQueue::Rows> StripQueue::TakeBlock(int worker) {
  for (int64_t block;
       (block = next_block_++) < grid_.rows.parts * grid_.columns.parts;) {
    const Range rows = grid_.rows.Part(block % grid_.rows.parts);
    const Range columns = grid_.columns.Part(block / grid_.rows.parts);
    if (rows.count == 0 || columns.count == 0) continue;
    return Rows{rows.first,
                rows.end(),
                {{rows.first, 0}, columns, /*slice=*/0, rows.first, worker}};
  }
  return std::nullopt;
}

std::optional<StripQueue::Rows> StripQueue::Steal() {
  Share* busiest = nullptr;
  int64_t most = 0;
  for (Share& share : shares_) {
    const std::lock_guard lock(share.mutex);
    if (Remaining(share.rows) <= most) continue;
    most = Remaining(share.rows);
    busiest = &share;
  }
  if (busiest == nullptr) return std::nullopt;

  // The thief can have rows after the latest strip, from this slice on, or rows
  // before it, from the next slice on. It wants half of the remaining work.
  const std::lock_guard lock(busiest->mutex);
  Rows& victim = busiest->rows;
  const Range latest = victim.latest.rows;
  const auto rows_to_take = [&](int64_t slices, int64_t available) -> int64_t {
    if (slices == 0) return 0;
    const int64_t fair = (Remaining(victim) / slices - kPackingRows) / 2;
    return std::min(std::max<int64_t>(fair, 0), available) / strip_rows_ *
           strip_rows_;
  };
  const int64_t later_slices = slices_ - 1 - victim.latest.slice;
  const int64_t after =
      rows_to_take(later_slices + 1, victim.end - latest.end());
  const int64_t before =
      rows_to_take(later_slices, latest.first - victim.first);
  if (after == 0 && before == 0) return std::nullopt;
  Rows taken = victim;
  if (after * (later_slices + 1) >= before * later_slices) {
    taken.first = victim.end -= after;
  } else {
    taken.end = victim.first += before;
    ++taken.latest.slice;
  }
  taken.latest.rows = {taken.first, 0};
  return taken;
}

}  // namespace traind::kernels::cpu
