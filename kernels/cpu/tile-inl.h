// The innermost matrix product, which keeps a tile of the result in registers,
// and the copies that feed it.
#if defined(KERNELS_CPU_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_TILE_INL_H_
#undef KERNELS_CPU_TILE_INL_H_
#else
#define KERNELS_CPU_TILE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {

// With 32 registers or with 16, this leaves room for a row of b and one of a's
// elements.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
inline constexpr int kTileColumns = kTileVectors * kLanes;

// c = a b, or c += a b. Rows of b and c are contiguous, and whole vectors.
struct Operands {
  int64_t depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool accumulate;
};

template <int kRows, int kVectors>
void MultiplyTile(const Operands& in) {
  Real sums[kRows][kVectors];
  TRAIND_UNROLL
  for (int row = 0; row < kRows; ++row) {
    TRAIND_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      sums[row][i] = hn::Zero(kF32);
      __builtin_prefetch(in.c + row * in.c_stride + i * kLanes);
    }
  }
  const float* a = in.a;
  const float* b = in.b;
  HWY_UNROLL(2)
  for (int64_t left = in.depth; left > 0; --left) {
    Real b_row[kVectors];
    TRAIND_UNROLL
    for (int i = 0; i < kVectors; ++i) b_row[i] = Load(b + i * kLanes);
    TRAIND_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Real factor = Splat(a[row * in.a_row_stride]);
      TRAIND_UNROLL
      for (int i = 0; i < kVectors; ++i)
        sums[row][i] = hn::MulAdd(factor, b_row[i], sums[row][i]);
    }
    a += in.a_depth_stride;
    b += in.b_stride;
  }
  const Operands out = in;
  TRAIND_UNROLL
  for (int row = 0; row < kRows; ++row) {
    TRAIND_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      float* c = out.c + row * out.c_stride + i * kLanes;
      Store(out.accumulate ? sums[row][i] + Load(c) : sums[row][i], c);
    }
  }
}

// Up to a whole tile.
HWY_INLINE void MultiplyTile(int rows, int vectors, const Operands& in) {
  static constexpr auto kForms = []<int... kForm>(
                                     std::integer_sequence<int, kForm...>) {
    return std::array{
        &MultiplyTile<kForm / kTileVectors + 1, kForm % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kForms[(rows - 1) * kTileVectors + vectors - 1](in);
}

// To fp32, with zeros up to a whole vector.
HWY_INLINE void CopyRow(Values from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes)
    Store(Load(from, i, count), to + i);
}

// Both sizes are multiples of 4.
inline void Transpose(const float* from, int64_t from_stride, int64_t rows,
                      int64_t columns, float* to, int64_t to_stride) {
  const hn::FixedTag<float, 4> four;
  for (int64_t column = 0; column < columns; column += 4) {
    for (int64_t row = 0; row < rows; row += 4) {
      const float* in = from + row * from_stride + column;
      const auto a = hn::LoadU(four, in), b = hn::LoadU(four, in + from_stride),
                 c = hn::LoadU(four, in + 2 * from_stride),
                 d = hn::LoadU(four, in + 3 * from_stride);
      const auto ac_low = hn::InterleaveLower(four, a, c),
                 ac_high = hn::InterleaveUpper(four, a, c),
                 bd_low = hn::InterleaveLower(four, b, d),
                 bd_high = hn::InterleaveUpper(four, b, d);
      float* out = to + column * to_stride + row;
      hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, out);
      hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four,
                 out + to_stride);
      hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four,
                 out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four,
                 out + 3 * to_stride);
    }
  }
}

// Aligned to a cache line, and valid until the thread's next call.
inline float* ThreadScratch(int64_t count) {
  thread_local std::vector<float> memory;
  constexpr int kLine = 64;
  if (std::ssize(memory) < count + kLine)
    memory = std::vector<float>(count + kLine);
  void* start = memory.data();
  size_t room = memory.size() * sizeof(float);
  return static_cast<float*>(
      std::align(kLine, count * sizeof(float), start, room));
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_TILE_INL_H_
