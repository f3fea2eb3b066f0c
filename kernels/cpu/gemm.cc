// A thread takes a block of c. For each slice of the depth it copies its part
// of b into panels that stay in the second-level cache, and runs a's rows past
// them.

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "kernels/cpu/aligned_memory.h"
#include "kernels/cpu/amx.h"
#include "kernels/cpu/four_bit.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/strip_queue.h"
#include "kernels/cpu/tile.h"

namespace traind::kernels::cpu {
namespace {

// A slice of the depth has at most this many words. The limit decides the order
// of the sums, so it must not depend on the cache size.
constexpr int kSliceWords = 288;
// A bf16 block keeps its sums in scratch memory, which this bounds.
constexpr int64_t kMostBlockRows = 3072;
// A copy of a's rows does not pay for so few columns.
constexpr int64_t kFewColumns = 64;
// Fewer multiplications than this are not worth waking a thread for.
constexpr int64_t kLeastWork = 1 << 19;

// Splits the depth of a GEMM into slices of about equal size.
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

// Holds what the threads of one GEMM share.
class ParallelGemm {
 public:
  ParallelGemm(const TileKernel& kernel, const GemmCall& call, float* packed_b,
               const Grid& grid, int workers)
      : kernel_(kernel),
        call_(call),
        packed_b_(packed_b),
        slices_(kernel, call.depth),
        // The rows of a transposed matrix lie side by side, and so are taken in
        // whole cache lines.
        strip_rows_(kernel.needs_amx            ? kernel.rows
                    : call.a.column_stride == 1 ? 2 * kernel.rows
                                                : 8 * kernel.rows),
        block_columns_(RoundUp(grid.columns.largest(), kernel.columns)),
        block_size_(grid.rows.largest() * block_columns_),
        queue_(grid, slices_.count, strip_rows_, workers) {
    if (!call.c.values.bf16 || slices_.count == 1) return;
    thread_local AlignedMemory memory;
    sums_ = memory.Reserve(workers * block_size_);
  }

  void Work(int worker) {
    const int64_t strip_size = RoundUp(strip_rows_, kPackUnit) * kSliceWords;
    float* rows = ThreadScratch(strip_size + block_columns_ * slices_.words);
    Panels panels{rows + strip_size, kernel_.columns,
                  kernel_.columns * slices_.words};
    // Says which part of b the panels hold.
    std::pair<int64_t, int64_t> held{-1, -1};
    const AmxScope amx(kernel_.needs_amx);
    while (const std::optional<Strip> strip = queue_.Next(worker)) {
      const std::pair needed{strip->slice, strip->columns.first};
      if (packed_b_ != nullptr) {
        panels = PanelsAt(packed_b_, kernel_, slices_, call_.columns,
                          strip->slice, strip->columns.first);
      } else if (std::exchange(held, needed) != needed) {
        PackRightFactor(*strip, panels);
      }
      MultiplyStrip(*strip, panels, rows);
    }
  }

 private:
  int64_t StartOf(const Strip& strip) const {
    return strip.slice * slices_.depth;
  }
  int64_t DepthOf(const Strip& strip) const {
    return std::min(slices_.depth, call_.depth - StartOf(strip));
  }

  void PackRightFactor(const Strip& strip, const Panels& panels) const {
    if (call_.b_blocks != nullptr) {
      PackFourBitColumns(call_, StartOf(strip), strip.columns.first,
                         DepthOf(strip), strip.columns.count, kernel_.pairs,
                         panels);
    } else {
      PackColumns(call_.b.From(StartOf(strip), strip.columns.first),
                  DepthOf(strip), strip.columns.count, kernel_.pairs, panels);
    }
  }

  // Is true if a's rows are already words, and are not worth copying.
  bool ReadsInPlace(const Strip& strip) const {
    const Matrix& a = call_.a;
    return strip.columns.count <= kFewColumns && a.column_stride == 1 &&
           !kernel_.needs_amx && a.values.bf16 == kernel_.pairs &&
           (!kernel_.pairs ||
            (a.row_stride % 2 == 0 && call_.depth % 2 == 0 &&
             reinterpret_cast<uintptr_t>(a.values.data) % 4 == 0));
  }

  // `rows` has room for the strip's part of a.
  void MultiplyStrip(const Strip& strip, const Panels& panels,
                     float* rows) const {
    const int64_t depth = DepthOf(strip);
    const Matrix a = call_.a.From(strip.rows.first, StartOf(strip));
    Tile tile{.words = kernel_.WordsFor(depth),
              .a_stride = kSliceWords,
              .b_stride = panels.columns,
              .alpha = call_.alpha};
    if (ReadsInPlace(strip)) {
      rows = static_cast<float*>(a.values.data);
      tile.a_stride = kernel_.WordsFor(a.row_stride);
    } else {
      PackRows(a, strip.rows.count, depth, kernel_.pairs, rows, kSliceWords);
    }
    Lookahead ahead(a.From(strip.rows.count, 0),
                    std::min(strip_rows_, call_.rows - strip.rows.end()), depth,
                    strip_rows_ / kernel_.rows *
                        DivideUp(strip.columns.count, kernel_.columns));

    // Each slice adds to the sums of the one before it, and the last writes c.
    const Matrix result = call_.c.From(strip.rows.first, strip.columns.first);
    Matrix sums = result;
    if (sums_ != nullptr) {
      sums =
          Matrix{{sums_ + strip.block_owner * block_size_}, block_columns_, 1}
              .From(strip.rows.first - strip.block_row, 0);
    }
    const Matrix c = strip.slice + 1 < slices_.count ? sums : result;
    Matrix addend = strip.slice > 0 ? sums : Matrix{};
    if (strip.slice == 0 && call_.addend.values)
      addend = call_.addend.From(strip.rows.first, strip.columns.first);

    for (int64_t row = 0; row < strip.rows.count; row += kernel_.rows) {
      tile.rows = std::min<int64_t>(kernel_.rows, strip.rows.count - row);
      tile.a = rows + row * tile.a_stride;
      tile.b = panels.words;
      for (int64_t column = 0; column < strip.columns.count;
           column += kernel_.columns, tile.b += panels.stride) {
        tile.columns =
            std::min<int64_t>(kernel_.columns, strip.columns.count - column);
        tile.c = c.From(row, column);
        tile.addend = addend.From(row, column);
        ahead.Advance();
        kernel_.multiply(tile);
      }
    }
  }

  const TileKernel kernel_;
  const GemmCall call_;
  float* const packed_b_;
  const Slices slices_;
  const int64_t strip_rows_, block_columns_, block_size_;
  // Holds an fp32 block of sums for each worker, if c is bf16 and there are
  // several slices.
  float* sums_ = nullptr;
  StripQueue queue_;
};

// Returns the most columns whose panels leave the cache room for the rest.
int64_t WidestBlock(const Slices& slices) {
  static const int64_t cache =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return cache * 5 / 8 / (std::max<int64_t>(slices.words, 128) * 4);
}

// Returns the grid that should end soonest. Each block copies its rows of a and
// its columns of b, so square blocks cost least.
Grid ChooseGrid(const TileKernel& kernel, const GemmCall& call, bool packed,
                int64_t threads) {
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

void Gemm(const GemmCall& call, const Threads& threads, float* packed_b) {
  const TileKernel kernel =
      TileKernel::For(call.a.values.bf16 && call.b.values.bf16);
  const int workers = std::clamp<int64_t>(
      call.rows * call.columns * call.depth / kLeastWork, 1, threads.count);
  ParallelGemm gemm(kernel, call, packed_b,
                    ChooseGrid(kernel, call, packed_b != nullptr, workers),
                    workers);
  threads.parallel_for(workers, /*grain=*/1, [&](int64_t begin, int64_t end) {
    for (int worker = begin; worker < end; ++worker) gemm.Work(worker);
  });
}

}  // namespace traind::kernels::cpu
