// A thread takes a block of c. For each slice of the depth it copies its part
// of b into panels that stay in the second-level cache, and runs a's rows past
// them.

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "kernels/cpu/amx.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/tile.h"

#ifndef SLICE
#define SLICE 288
#endif
#ifndef L2SHARE
#define L2SHARE 10
#endif

namespace traind::kernels::cpu {
namespace {

// The most words in a slice. It decides the order of the sums, so it does not
// follow the caches.
constexpr int kSliceWords = SLICE;
// A bf16 block keeps its sums in scratch memory, which this bounds.
constexpr int64_t kMostBlockRows = 3072;
// Fewer multiplications than this are not worth waking a thread for.
constexpr int64_t kLeastWork = 1 << 19;

// How the depth of a product is cut. The slices are about equal.
struct Slices {
  Slices(const TileKernel& kernel, int64_t whole_depth) {
    const int64_t all_words = kernel.WordsFor(whole_depth);
    words = RoundUp(DivideUp(all_words, DivideUp(all_words, kSliceWords)),
                    kPackUnit);
    depth = kernel.pairs ? 2 * words : words;
    count = DivideUp(whole_depth, depth);
  }

  // All but the last slice have this size.
  int64_t words, depth;
  int64_t count;
};

// Returns the panels of a whole right factor that Pack has written, from this
// slice and this column on.
Panels PanelsAt(float* packed, const TileKernel& kernel, const Slices& slices,
                int64_t all_columns, int64_t slice, int64_t column) {
  const int64_t columns_before =
      slice * RoundUp(all_columns, kernel.columns) + column;
  return {packed + columns_before * slices.words, kernel.columns,
          kernel.columns * slices.words};
}

// Multiplies `call`, which is one slice of one block, with b in `panels`.
// `strip` has room for `strip_rows` rows of a.
void MultiplySlice(const TileKernel& kernel, const ProductCall& call,
                   const Panels& panels, float* strip, int64_t strip_rows) {
  Tile tile{.words = kernel.WordsFor(call.depth),
            .a_stride = kSliceWords,
            .b_stride = panels.columns,
            .alpha = call.alpha};
  const int64_t tiles_in_strip =
      strip_rows / kernel.rows * DivideUp(call.columns, kernel.columns);
  for (int64_t first = 0; first < call.rows; first += strip_rows) {
    const int64_t end = std::min(first + strip_rows, call.rows);
    PackRows(call.a.From(first, 0), end - first, call.depth, kernel.pairs,
             strip, kSliceWords);
    Lookahead ahead(call.a.From(end, 0), std::min(strip_rows, call.rows - end),
                    call.depth, tiles_in_strip);
    for (int64_t row = first; row < end; row += kernel.rows) {
      tile.rows = std::min<int64_t>(kernel.rows, end - row);
      tile.a = strip + (row - first) * kSliceWords;
      tile.b = panels.words;
      for (int64_t column = 0; column < call.columns;
           column += kernel.columns, tile.b += panels.stride) {
        tile.columns = std::min<int64_t>(kernel.columns, call.columns - column);
        tile.c = call.c.From(row, column);
        if (call.addend.values) tile.addend = call.addend.From(row, column);
        ahead.Advance();
        kernel.multiply(tile);
      }
    }
  }
}

struct Range {
  int64_t first, count;
};

void MultiplyBlock(const TileKernel& kernel, const ProductCall& whole,
                   float* packed_b, Range rows, Range columns) {
  const Slices slices(kernel, whole.depth);
  // Rows that are packed together. Those of a transposed matrix lie side by
  // side, and so are taken in whole cache lines.
  const int64_t strip_rows =
      kernel.needs_amx ? kernel.rows : (whole.a.column_stride == 1 ? 12 : 48);
  const int64_t padded_columns = RoundUp(columns.count, kernel.columns);
  const bool sums_in_c = !whole.c.values.bf16 || slices.count == 1;
  const int64_t strip_size = RoundUp(strip_rows, kPackUnit) * kSliceWords;
  const int64_t panels_size = padded_columns * slices.words;
  float* strip = ThreadScratch(strip_size + panels_size +
                               (sums_in_c ? 0 : rows.count * padded_columns));
  Panels panels{strip + strip_size, kernel.columns,
                kernel.columns * slices.words};
  const Matrix c = whole.c.From(rows.first, columns.first);
  const Matrix sums =
      sums_in_c ? c : Matrix{{panels.words + panels_size}, padded_columns, 1};

  const AmxScope amx(kernel.needs_amx);
  ProductCall part{
      .rows = rows.count, .columns = columns.count, .alpha = whole.alpha};
  if (whole.addend.values)
    part.addend = whole.addend.From(rows.first, columns.first);
  for (int64_t slice = 0; slice < slices.count; ++slice) {
    const int64_t start = slice * slices.depth;
    part.depth = std::min(slices.depth, whole.depth - start);
    part.a = whole.a.From(rows.first, start);
    part.c = slice + 1 < slices.count ? sums : c;
    if (packed_b != nullptr) {
      panels = PanelsAt(packed_b, kernel, slices, whole.columns, slice,
                        columns.first);
    } else {
      PackColumns(whole.b.From(start, columns.first), part.depth, columns.count,
                  kernel.pairs, panels);
    }
    MultiplySlice(kernel, part, panels, strip, strip_rows);
    part.addend = sums;
  }
}

// Cuts a size into nearly equal parts that start at multiples of a unit.
struct Cut {
  int64_t largest() const {
    return std::min(size, DivideUp(DivideUp(size, unit), parts) * unit);
  }
  Range Part(int64_t part) const {
    const auto start = [&](int64_t i) {
      return std::min(size, DivideUp(size, unit) * i / parts * unit);
    };
    return {start(part), start(part + 1) - start(part)};
  }

  int64_t size, unit, parts;
};

struct Grid {
  Cut rows, columns;
};

// Returns the most columns whose panels leave the cache room for the rest.
int64_t WidestBlock(const Slices& slices) {
  static const int64_t cache =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return cache * L2SHARE / 16 / (std::max<int64_t>(slices.words, 128) * 4);
}

// Returns the grid that should end soonest. Each block copies its rows of a and
// its columns of b, so square blocks cost least.
Grid ChooseGrid(const TileKernel& kernel, const ProductCall& call, bool packed,
                int64_t threads) {
  threads = std::clamp<int64_t>(
      call.rows * call.columns * call.depth / kLeastWork, 1, threads);
  // The cost of copying a word, in multiplications. Copying b costs more, as
  // nothing runs meanwhile.
  const int64_t row_cost = kernel.needs_amx ? 64 : 8;
  const int64_t column_cost = packed ? row_cost : 3 * row_cost;
  const int64_t column_unit = packed ? kernel.columns : kPackUnit;
  const int64_t widest =
      std::max(column_unit, WidestBlock(Slices(kernel, call.depth)) /
                                column_unit * column_unit);
  const int64_t least_rows =
      call.c.values.bf16 ? DivideUp(call.rows, kMostBlockRows) : 1;
  const int64_t least_columns = DivideUp(call.columns, widest);
  Grid best{};
  int64_t least_time = std::numeric_limits<int64_t>::max();
  for (int64_t rows = least_rows; rows < least_rows + threads; ++rows) {
    // Further columns can only serve to fill the threads' last round.
    const int64_t rounds = DivideUp(rows * least_columns, threads);
    for (const int64_t columns :
         {rounds * threads / rows, (rounds + 1) * threads / rows}) {
      const Grid grid{{call.rows, kernel.rows, rows},
                      {call.columns, column_unit, columns}};
      const int64_t height = grid.rows.largest();
      const int64_t width = grid.columns.largest();
      const int64_t time =
          DivideUp(rows * columns, threads) *
          (height * width + row_cost * height + column_cost * width);
      if (time >= least_time) continue;
      best = grid;
      least_time = time;
    }
  }
  return best;
}

}  // namespace

int64_t PackedWords(int64_t depth, int64_t columns, bool bf16) {
  const TileKernel kernel = TileKernel::For(bf16);
  const Slices slices(kernel, depth);
  return slices.count * slices.words * RoundUp(columns, kernel.columns);
}

void Pack(const Matrix& b, int64_t depth, int64_t columns, bool bf16,
          float* packed, const ParallelFor& parallel_for) {
  const TileKernel kernel = TileKernel::For(bf16);
  const Slices slices(kernel, depth);
  parallel_for(slices.count, /*grain=*/1, [&](int64_t begin, int64_t end) {
    for (int64_t slice = begin; slice < end; ++slice) {
      const int64_t start = slice * slices.depth;
      PackColumns(b.From(start, 0), std::min(slices.depth, depth - start),
                  columns, kernel.pairs,
                  PanelsAt(packed, kernel, slices, columns, slice, 0));
    }
  });
}

void Multiply(const ProductCall& call, const Threads& threads,
              float* packed_b) {
  const TileKernel kernel =
      TileKernel::For(call.a.values.bf16 && call.b.values.bf16);
  const Grid grid =
      ChooseGrid(kernel, call, packed_b != nullptr, threads.count);
  threads.parallel_for(
      grid.rows.parts * grid.columns.parts, /*grain=*/1,
      [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const Range rows = grid.rows.Part(task % grid.rows.parts);
          const Range columns = grid.columns.Part(task / grid.rows.parts);
          if (rows.count > 0 && columns.count > 0)
            MultiplyBlock(kernel, call, packed_b, rows, columns);
        }
      });
}

}  // namespace traind::kernels::cpu
