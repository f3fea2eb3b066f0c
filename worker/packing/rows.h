// Packs examples into rows, using only their lengths. A row only decides which
// examples share an optimizer step. The model never sees its unfilled part, so
// no compute is spent on padding.
#ifndef WORKER_PACKING_ROWS_H_
#define WORKER_PACKING_ROWS_H_

#include <cstdint>
#include <vector>

namespace traind {

struct Item {
  // Is the example's position in the data stream.
  int64_t position;
  // Is the example's length in tokens, from 1 to the row length.
  int length;

  bool operator==(const Item&) const = default;
};

struct Row {
  std::vector<Item> items;
  int tokens = 0;

  void Add(Item item) {
    items.push_back(item);
    tokens += item.length;
  }
  bool operator==(const Row&) const = default;
};

// Runs one step of LLM Foundry's first-fit packing. It adds `items` to the
// `open` rows, opens enough new rows to reach `rows_wanted` if it can, and
// sorts the rows with the fullest first.
void PackFirstFit(std::vector<Item> items, int row_length, int rows_wanted,
                  std::vector<Row>& open);

// Moves examples from `items` into rows until at most `tokens_to_leave` tokens
// remain. Each row starts with the longest remaining example, and a subset-sum
// search fills the rest as fully as possible.
std::vector<Row> PackDensely(std::vector<Item>& items, int row_length,
                             int64_t tokens_to_leave);

// Puts all of `items` into rows of about equal length. It aims at the fewest
// rows that `ranks` ranks can share equally, and returns no empty row.
std::vector<Row> PackEvenly(std::vector<Item> items, int row_length, int ranks);

// Removes and returns the first `count` rows, or all if there are fewer.
std::vector<Row> TakeRows(std::vector<Row>& rows, int count);

int64_t CountTokens(const std::vector<Row>& rows);

}  // namespace traind

#endif  // WORKER_PACKING_ROWS_H_
