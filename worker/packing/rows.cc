#include "worker/packing/rows.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <iterator>

namespace traind {
namespace {

// The indices, highest first, of items that fill `room` best. The earliest
// items are preferred.
std::vector<int> BestSubset(const std::vector<Item>& items, int room) {
  std::vector<uint64_t> reachable(room / 64 + 1);
  reachable[0] = 1;
  const uint64_t top_mask = ~uint64_t{0} >> (63 - room % 64);
  // The item that first made each sum reachable.
  std::vector<int> made_by(room + 1);
  int best = 0;
  for (int i = 0; i < std::ssize(items) && best < room; ++i) {
    const int words = items[i].length / 64;
    const int bits = items[i].length % 64;
    for (int w = room / 64; w >= words; --w) {
      uint64_t sums = reachable[w - words] << bits;
      if (bits > 0 && w > words)
        sums |= reachable[w - words - 1] >> (64 - bits);
      sums &= ~reachable[w] & (w == room / 64 ? top_mask : ~uint64_t{0});
      reachable[w] |= sums;
      for (; sums != 0; sums &= sums - 1) {
        const int sum = w * 64 + std::countr_zero(sums);
        made_by[sum] = i;
        best = std::max(best, sum);
      }
    }
  }
  std::vector<int> chosen;
  for (; best > 0; best -= items[made_by[best]].length) {
    chosen.push_back(made_by[best]);
  }
  return chosen;
}

}  // namespace

void PackFirstFit(std::vector<Item> items, int row_length, int rows_wanted,
                  std::vector<Row>& open) {
  std::ranges::stable_sort(items, std::greater(), &Item::length);
  int64_t unplaced = items.size();
  for (const Item& item : items) {
    auto row = open.end();
    if (unplaced-- > rows_wanted - std::ssize(open)) {
      row = std::ranges::find_if(open, [&](const Row& candidate) {
        return candidate.tokens + item.length <= row_length;
      });
    }
    if (row == open.end()) {
      open.emplace_back();
    } else {
      std::rotate(row, row + 1, open.end());
    }
    open.back().Add(item);
  }
  std::ranges::stable_sort(open, std::greater(), &Row::tokens);
}

std::vector<Row> PackDensely(std::vector<Item>& items, int row_length,
                             int64_t tokens_to_leave) {
  std::ranges::stable_sort(items, std::greater(), &Item::length);
  int64_t tokens = 0;
  for (const Item& item : items) tokens += item.length;
  std::vector<Row> rows;
  while (tokens > tokens_to_leave) {
    Row& row = rows.emplace_back();
    const auto take = [&](int index) {
      row.Add(items[index]);
      items.erase(items.begin() + index);
    };
    take(0);
    for (const int index : BestSubset(items, row_length - row.tokens)) {
      take(index);
    }
    tokens -= row.tokens;
  }
  return rows;
}

std::vector<Row> TakeRows(std::vector<Row>& rows, int count) {
  const auto end = rows.begin() + std::min<size_t>(count, rows.size());
  std::vector<Row> taken(std::make_move_iterator(rows.begin()),
                         std::make_move_iterator(end));
  rows.erase(rows.begin(), end);
  return taken;
}

int64_t CountTokens(const std::vector<Row>& rows) {
  int64_t tokens = 0;
  for (const Row& row : rows) tokens += row.tokens;
  return tokens;
}

}  // namespace traind
