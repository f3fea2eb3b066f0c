// Packing works on lengths alone. A row only decides which examples share an
// optimizer step: the model never sees its unfilled part.
#ifndef WORKER_PACKING_ROWS_H_
#define WORKER_PACKING_ROWS_H_

#include <cstdint>
#include <vector>

namespace traind {

struct Item {
  // In the stream.
  int64_t position;
  // From 1 to the row's length.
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

// LLM Foundry's step: adds `items` to the `open` rows, opening enough to reach
// `rows_wanted` if it can, and sorts the rows fullest first.
void PackFirstFit(std::vector<Item> items, int row_length, int rows_wanted,
                  std::vector<Row>& open);

// Takes rows out of `items` until at most `tokens_to_leave` remain there. Each
// starts with the longest item, and is filled as exactly as subset sum allows.
std::vector<Row> PackDensely(std::vector<Item>& items, int row_length,
                             int64_t tokens_to_leave);

// Removes and returns the first `count` rows, or all if there are fewer.
std::vector<Row> TakeRows(std::vector<Row>& rows, int count);

int64_t CountTokens(const std::vector<Row>& rows);

}  // namespace traind

#endif  // WORKER_PACKING_ROWS_H_
