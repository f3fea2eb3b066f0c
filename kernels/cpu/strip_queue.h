// Distributes the work of one GEMM among threads, with work stealing.
#ifndef KERNELS_CPU_STRIP_QUEUE_H_
#define KERNELS_CPU_STRIP_QUEUE_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/portable.h"

namespace traind::kernels::cpu {

struct Range {
  int64_t end() const { return first + count; }

  int64_t first, count;
};

// Splits `size` into nearly equal parts that start at multiples of `unit`.
struct Cut {
  int64_t largest() const {
    return std::min(size, DivideUp(DivideUp(size, unit), parts) * unit);
  }
  // A part may be empty.
  Range Part(int64_t part) const {
    const auto start = [&](int64_t i) {
      return std::min(size, DivideUp(size, unit) * i / parts * unit);
    };
    return {start(part), start(part + 1) - start(part)};
  }

  int64_t size, unit, parts;
};

// Splits the result of a GEMM into rectangular blocks.
struct Grid {
  Cut rows, columns;
};

// Describes one unit of work: a few rows of one block, for one slice of the
// depth (the GEMM's inner dimension).
struct Strip {
  Range rows, columns;
  int64_t slice;
  // These are the block's first row and the worker that began the block. That
  // worker begins no other block while any strip of this one is unfinished.
  int64_t block_row;
  int block_owner;
};

// Hands out strips to workers. A worker takes a block, and goes through its
// rows once for each slice. When no block is left, it steals some rows from the
// busiest worker. All workers therefore finish together even if their cores
// differ in speed, as those of shared hosts do.
//
// The slices of each element are handed out in order, each only after the
// previous one is done.
class StripQueue {
 public:
  StripQueue(const Grid& grid, int64_t slices, int64_t strip_rows, int workers)
      : grid_(grid),
        slices_(slices),
        strip_rows_(strip_rows),
        shares_(workers) {}

  // Marks the worker's previous strip as done and returns its next one, or
  // nothing if no work is left that is worth taking. Workers may call it
  // concurrently.
  std::optional<Strip> Next(int worker);

 private:
  // Describes the rows of a block that one worker must compute, from the slice
  // of `latest` to the last slice.
  struct Rows {
    int64_t first = 0, end = 0;
    // Is the strip that the worker is multiplying. It is empty at the start.
    Strip latest{};
  };
  struct alignas(64) Share {
    std::mutex mutex;
    Rows rows;
  };

  std::optional<Strip> Advance(Rows& rows) const;
  // Returns the work that is left, counting each row once for each slice.
  int64_t Remaining(const Rows& rows) const;
  std::optional<Rows> TakeBlock(int worker);
  std::optional<Rows> Steal();

  const Grid grid_;
  const int64_t slices_, strip_rows_;
  std::atomic<int64_t> next_block_ = 0;
  std::vector<Share> shares_;
};

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_STRIP_QUEUE_H_
