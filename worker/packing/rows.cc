#include "worker/packing/rows.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <numeric>
#include <queue>
#include <utility>

namespace traind {
namespace {

// Solves subset sum with a bit set. It reuses its buffers between calls.
class SubsetFinder {
 public:
  // Returns the indices, highest first, of the items that fill `room` best.
  // `items` must be sorted longest first, and earlier items are preferred.
  std::vector<int> Best(const std::vector<Item>& items, int room) {
    room_ = room;
    reachable_.assign(room / 64 + 1, 0);
    reachable_[0] = 1;
    gains_.clear();
    gained_words_.clear();
    std::vector<int> chosen;
    const auto first_up_to = [&](int length) -> int {
      return std::ranges::lower_bound(items, length, std::greater(),
                                      &Item::length) -
             items.begin();
    };
    int sum = -1;
    for (int i = first_up_to(room); i < std::ssize(items) && sum < 0;) {
      const int length = items[i].length;
      if (Has(reachable_.data(), room - length)) {
        chosen.push_back(i);
        sum = room - length;
      } else if (Add(i, length)) {
        ++i;
      } else {
        // Others of its length would add nothing either.
        while (i < std::ssize(items) && items[i].length == length) ++i;
      }
    }
    if (sum < 0) {
      for (sum = room; !Has(reachable_.data(), sum);) --sum;
    }
    for (auto gain = gains_.rbegin(); sum > 0; ++gain) {
      const int length = items[gain->item].length;
      const int bit = sum - gain->first_word * 64;
      if (sum == length || (bit >= 0 && bit < gain->words * 64 &&
                            Has(&gained_words_[gain->start], bit))) {
        chosen.push_back(gain->item);
        sum -= length;
      }
    }
    return chosen;
  }

 private:
  // Records the sums that an item was the first to reach together with others.
  struct Gain {
    int item, first_word, words;
    size_t start;
  };

  static bool Has(const uint64_t* words, int bit) {
    return words[bit / 64] >> bit % 64 & 1;
  }

  // Returns true if the item made a new sum reachable.
  bool Add(int item, int length) {
    // No earlier item is shorter, so no sum lies between one and two lengths.
    const int first = 2 * length / 64;
    const int words = std::max(0, room_ / 64 + 1 - first);
    const size_t start = gained_words_.size();
    gained_words_.resize(start + words);
    uint64_t* gained = gained_words_.data() + start;
    const int bits = length % 64;
    for (int i = 0, from = first - length / 64; i < words; ++i, ++from) {
      const uint64_t carry = from > 0 ? reachable_[from - 1] >> 1 : 0;
      gained[i] = (reachable_[from] << bits | carry >> (63 - bits)) &
                  ~reachable_[first + i];
    }
    if (words > 0) gained[words - 1] &= ~uint64_t{0} >> (63 - room_ % 64);
    uint64_t any = !Has(reachable_.data(), length);
    reachable_[length / 64] |= uint64_t{1} << bits;
    for (int i = 0; i < words; ++i) {
      any |= gained[i];
      reachable_[first + i] |= gained[i];
    }
    if (any != 0) gains_.push_back({item, first, words, start});
    return any != 0;
  }

  int room_ = 0;
  std::vector<uint64_t> reachable_;
  std::vector<Gain> gains_;
  std::vector<uint64_t> gained_words_;
};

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
  // Every sum is a multiple of this.
  int grain = 0;
  for (const Item& item : items) {
    tokens += item.length;
    if (grain != 1) grain = std::gcd(grain, item.length);
  }
  SubsetFinder finder;
  std::vector<Row> rows;
  while (tokens > tokens_to_leave) {
    Row& row = rows.emplace_back();
    const auto take = [&](int index) {
      row.Add(items[index]);
      items.erase(items.begin() + index);
    };
    take(0);
    const int room = (row_length - row.tokens) / grain * grain;
    for (const int index : finder.Best(items, room)) take(index);
    tokens -= row.tokens;
  }
  return rows;
}

std::vector<Row> PackEvenly(std::vector<Item> items, int row_length,
                            int ranks) {
  std::ranges::stable_sort(items, std::greater(), &Item::length);
  int64_t tokens = 0;
  for (const Item& item : items) tokens += item.length;
  const int64_t round = int64_t{ranks} * row_length;
  int64_t wanted = (tokens + round - 1) / round * ranks;
  std::vector<Row> rows;
  // Holds each row's tokens and index, with the emptiest row on top.
  using Entry = std::pair<int, size_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> emptiest;
  for (const Item& item : items) {
    if (std::ssize(rows) == wanted &&
        emptiest.top().first + item.length > row_length)
      wanted += ranks;
    size_t index = rows.size();
    if (std::ssize(rows) < wanted) {
      rows.emplace_back();
    } else {
      index = emptiest.top().second;
      emptiest.pop();
    }
    rows[index].Add(item);
    emptiest.emplace(rows[index].tokens, index);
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
