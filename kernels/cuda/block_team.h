// Makes a thread block the Team that delta_rule-inl.h describes.
#ifndef KERNELS_CUDA_BLOCK_TEAM_H_
#define KERNELS_CUDA_BLOCK_TEAM_H_

#include <cmath>

#include "kernels/cuda/warp_norms.h"
#include "kernels/linear_attention.h"

namespace traind::kernels::cuda {

template <typename Block>
class BlockTeam {
 public:
  template <typename Task>
  TRAIND_PORTABLE static void ForEach(int count, Task task) {
    Block::ForEachLane([&](int lane) {
      for (int n = lane; n < count; n += kBlockLanes) task(n);
    });
    Block::Sync();
  }

  TRAIND_PORTABLE static void Multiply(const FloatMatrix& a,
                                       const FloatMatrix& b,
                                       const FloatMatrix& c, bool accumulate) {
    for (int row = 0; row < c.rows; row += kTile) {
      for (int column = 0; column < c.columns; column += kTile)
        MultiplyTile(a, b, c, row, column, accumulate);
    }
    Block::Sync();
  }

 private:
  // The block computes a square tile of the result, and each lane a square of
  // that. The factors pass through shared memory, kDepth steps at a time.
  static constexpr int kTile = 64, kSquare = 4, kDepth = 16;
  static constexpr int kSquaresInRow = kTile / kSquare;
  static_assert(kSquaresInRow * kSquaresInRow == kBlockLanes);

  // The padding spreads a column over the banks.
  struct alignas(16) Slice {
    float at[kDepth][kTile + 4];
  };
  struct Slices {
    Slice a, b;
  };

  // Neighbouring lanes read neighbouring addresses, whichever the matrix's
  // order. What lies outside the matrix is zero.
  TRAIND_PORTABLE static void Stage(const FloatMatrix& from, int depth,
                                    int first, int lane, Slice& to) {
    const bool by_rows = from.column_stride == 1;
    for (int n = lane; n < kDepth * kTile; n += kBlockLanes) {
      const int k = by_rows ? n / kTile : n % kDepth;
      const int j = by_rows ? n % kTile : n / kDepth;
      to.at[k][j] = depth + k < from.rows && first + j < from.columns
                        ? from(depth + k, first + j)
                        : 0;
    }
  }

  // Calls task(n, row, column) for each element n of the lane's square.
  template <typename Task>
  TRAIND_PORTABLE static void ForSquare(int lane, Task task) {
    TRAIND_UNROLL
    for (int n = 0; n < kSquare * kSquare; ++n) {
      task(n, lane / kSquaresInRow * kSquare + n / kSquare,
           lane % kSquaresInRow * kSquare + n % kSquare);
    }
  }

  TRAIND_PORTABLE static void MultiplyTile(const FloatMatrix& a,
                                           const FloatMatrix& b,
                                           const FloatMatrix& c, int row,
                                           int column, bool accumulate) {
    Slices& slices = Block::template Shared<Slices>();
    PerLane<Block, float[kSquare * kSquare]> sums{};
    for (int depth = 0; depth < b.rows; depth += kDepth) {
      Block::ForEachLane([&](int lane) {
        Stage(a.t(), depth, row, lane, slices.a);
        Stage(b, depth, column, lane, slices.b);
      });
      Block::Sync();
      Block::ForEachLane([&](int lane) {
        for (int k = 0; k < kDepth; ++k) {
          ForSquare(lane, [&](int n, int i, int j) {
            sums[lane][n] =
                fmaf(slices.a.at[k][i], slices.b.at[k][j], sums[lane][n]);
          });
        }
      });
      Block::Sync();
    }
    Block::ForEachLane([&](int lane) {
      ForSquare(lane, [&](int n, int i, int j) {
        if (row + i >= c.rows || column + j >= c.columns) return;
        float& result = c(row + i, column + j);
        result = accumulate ? result + sums[lane][n] : sums[lane][n];
      });
    });
  }
};

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_BLOCK_TEAM_H_
