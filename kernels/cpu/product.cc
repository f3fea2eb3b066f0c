// A thread takes a block of c. For each slice of the depth it copies its part
// of b into panels that stay in the second-level cache, and runs a's rows past
// them.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

// It decides the order of the sums, so it does not follow the caches.
constexpr int kSliceDepth = 256;
// Rows of a that are copied together.
constexpr int kStripRows = 8 * kTileRows;

// Asks for a part of a matrix a few cache lines at a time, so that it arrives
// during the products before it.
class Lookahead {
 public:
  Lookahead(const Matrix& matrix, int64_t row, int64_t column, int64_t rows,
            int64_t columns, int64_t calls) {
    if (rows <= 0 || columns <= 0) return;
    const bool by_rows = matrix.column_stride == 1;
    const int size = matrix.values.bf16 ? 2 : 4;
    run_ = static_cast<const char*>(matrix.At(row, column).data);
    runs_ = by_rows ? rows : columns;
    bytes_ = (by_rows ? columns : rows) * size;
    stride_ = (by_rows ? matrix.row_stride : matrix.column_stride) * size;
    runs_per_call_ = DivideUp(runs_, calls);
  }

  void Advance() {
    for (int64_t i = 0; i < runs_per_call_ && runs_ > 0;
         ++i, --runs_, run_ += stride_) {
      for (int64_t at = 0; at < bytes_; at += 64)
        __builtin_prefetch(run_ + at, 0, 2);
      __builtin_prefetch(run_ + bytes_ - 1, 0, 2);
    }
  }

 private:
  const char* run_ = nullptr;
  int64_t runs_ = 0, bytes_ = 0, stride_ = 0, runs_per_call_ = 0;
};

// Panels of [kSliceDepth, kTileColumns], with zeros up to a whole vector.
void PackColumns(const Matrix b, int64_t depth, int64_t columns,
                 float* panels) {
  const auto place = [&](int64_t column) {
    return panels + column / kTileColumns * kTileColumns * kSliceDepth +
           column % kTileColumns;
  };
  if (b.column_stride == 1) {
    Lookahead ahead(b, 4, 0, depth - 4, columns, depth);
    for (int64_t i = 0; i < depth; ++i) {
      ahead.Advance();
      for (int64_t column = 0; column < columns; column += kLanes) {
        Store(Load(b.At(i, 0), column, columns),
              place(column) + i * kTileColumns);
      }
    }
    return;
  }
  HWY_ALIGN float staged[kLanes][kSliceDepth];
  Lookahead ahead(b, 0, 4, depth, columns - 4, columns);
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int i = 0; i < kLanes; ++i) {
      ahead.Advance();
      if (column + i < columns) {
        CopyRow(b.At(0, column + i), depth, staged[i]);
      } else {
        std::fill_n(staged[i], kSliceDepth, 0);
      }
    }
    Transpose(staged[0], kSliceDepth, kLanes, RoundUp(depth, 4), place(column),
              kTileColumns);
  }
}

// Panels of kTileRows rows each, in the order in which `a` has them.
void PackRows(const Matrix a, int64_t rows, int64_t depth, float* panels) {
  if (a.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row)
      CopyRow(a.At(row, 0), depth, panels + row * kSliceDepth);
    return;
  }
  HWY_ALIGN float staged[kStripRows] = {};
  for (int64_t i = 0; i < depth; ++i) {
    const Values column = a.At(0, i);
    const float* from = static_cast<const float*>(column.data);
    if (column.bf16 || rows < kStripRows) {
      CopyRow(column, rows, staged);
      from = staged;
    }
    TRAIND_UNROLL
    for (int row = 0; row < kStripRows; row += kTileRows) {
      std::memcpy(panels + row * kSliceDepth + i * kTileRows, from + row,
                  kTileRows * sizeof(float));
    }
  }
}

// For a tile whose last vector is not whole.
void MultiplyRaggedTile(int rows, int columns, Operands in) {
  HWY_ALIGN float tile[kTileRows][kTileColumns];
  const Operands out = in;
  in.c = tile[0];
  in.c_stride = kTileColumns;
  in.accumulate = false;
  MultiplyTile(rows, DivideUp(columns, kLanes), in);
  for (int row = 0; row < rows; ++row) {
    float* c = out.c + row * out.c_stride;
    for (int i = 0; i < columns; ++i)
      c[i] = out.accumulate ? tile[row][i] + c[i] : tile[row][i];
  }
}

// `call` is a strip's and a slice's, whose factors are packed.
void MultiplyStrip(const ProductCall& call, const float* a, const float* b,
                   Lookahead ahead) {
  const bool by_rows = call.a.column_stride == 1;
  Operands in{.depth = call.depth,
              .a_row_stride = by_rows ? kSliceDepth : 1,
              .a_depth_stride = by_rows ? 1 : kTileRows,
              .b_stride = kTileColumns,
              .c_stride = call.c_row_stride,
              .accumulate = call.accumulate};
  for (int64_t row = 0; row < call.rows; row += kTileRows) {
    const int rows = std::min<int64_t>(kTileRows, call.rows - row);
    in.a = a + row * kSliceDepth;
    for (int64_t column = 0; column < call.columns; column += kTileColumns) {
      const int columns =
          std::min<int64_t>(kTileColumns, call.columns - column);
      in.b = b + column * kSliceDepth;
      in.c = call.c + row * call.c_row_stride + column;
      ahead.Advance();
      if (columns % kLanes == 0) {
        MultiplyTile(rows, columns / kLanes, in);
      } else {
        MultiplyRaggedTile(rows, columns, in);
      }
    }
  }
}

}  // namespace

void MultiplyBlock(const ProductCall& call) {
  float* a = ThreadScratch((kStripRows + RoundUp(call.columns, kTileColumns)) *
                           kSliceDepth);
  float* b = a + kStripRows * kSliceDepth;
  const int64_t slice =
      RoundUp(DivideUp(call.depth, DivideUp(call.depth, kSliceDepth)), 16);
  const int64_t tiles =
      kStripRows / kTileRows * DivideUp(call.columns, kTileColumns);
  ProductCall part = call;
  for (int64_t i = 0; i < call.depth; i += slice) {
    part.depth = std::min(slice, call.depth - i);
    part.accumulate = call.accumulate || i > 0;
    part.b.values = call.b.At(i, 0);
    PackColumns(part.b, part.depth, call.columns, b);
    for (int64_t row = 0; row < call.rows; row += kStripRows) {
      part.rows = std::min<int64_t>(kStripRows, call.rows - row);
      part.a.values = call.a.At(row, i);
      part.c = call.c + row * call.c_row_stride;
      PackRows(part.a, part.rows, part.depth, a);
      const int64_t next = row + kStripRows;
      MultiplyStrip(part, a, b,
                    Lookahead(call.a, next, i,
                              std::min<int64_t>(kStripRows, call.rows - next),
                              part.depth, tiles));
    }
  }
}

int64_t WidestBlock() {
  const int64_t cache =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return cache * 9 / 16 / (kSliceDepth * sizeof(float)) / 16 * 16;
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(MultiplyBlock);
HWY_EXPORT(WidestBlock);

namespace {

// Blocks start at multiples of these.
constexpr int64_t kRowUnit = 6, kColumnUnit = 16;
// Fewer multiplications than this are not worth waking a thread for.
constexpr int64_t kLeastWork = 1 << 19;

struct Grid {
  int64_t rows, columns;
};

// A block copies its rows of a and its columns of b, so square ones cost least.
Grid ChooseGrid(const ProductCall& call, int64_t threads) {
  static const int64_t widest = HWY_DYNAMIC_DISPATCH(WidestBlock)();
  threads = std::clamp<int64_t>(
      call.rows * call.columns * call.depth / kLeastWork, 1, threads);
  Grid best{};
  int64_t least = 0;
  for (int64_t rows = 1; rows <= threads; ++rows) {
    if (threads % rows != 0) continue;
    const int64_t columns =
        RoundUp(DivideUp(call.columns, widest), threads / rows);
    // Copying b costs more, as nothing runs meanwhile.
    const int64_t cost = columns * call.rows + 2 * rows * call.columns;
    if (rows == 1 || cost < least) {
      best = {rows, columns};
      least = cost;
    }
  }
  return best;
}

int64_t StartOfPart(int64_t size, int64_t unit, int64_t part, int64_t parts) {
  return std::min(size, DivideUp(size, unit) * part / parts * unit);
}

}  // namespace

void Multiply(const ProductCall& call, const Threads& threads) {
  const Grid grid = ChooseGrid(call, threads.count);
  threads.parallel_for(
      grid.rows * grid.columns, /*grain=*/1, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t i = task % grid.rows, j = task / grid.rows;
          const int64_t row = StartOfPart(call.rows, kRowUnit, i, grid.rows);
          const int64_t column =
              StartOfPart(call.columns, kColumnUnit, j, grid.columns);
          ProductCall block = call;
          block.rows = StartOfPart(call.rows, kRowUnit, i + 1, grid.rows) - row;
          block.columns =
              StartOfPart(call.columns, kColumnUnit, j + 1, grid.columns) -
              column;
          if (block.rows == 0 || block.columns == 0) continue;
          block.a.values = call.a.At(row, 0);
          block.b.values = call.b.At(0, column);
          block.c += row * call.c_row_stride + column;
          HWY_DYNAMIC_DISPATCH(MultiplyBlock)(block);
        }
      });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
