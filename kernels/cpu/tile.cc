#include "kernels/cpu/tile.h"

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/amx.h"
#include "kernels/cpu/bf16_instructions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

// With 32 registers or with 16, this leaves room for a row of b and one of a's
// elements.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;

// Each of these adds the products of two vectors of words to a vector of sums.
struct Fp32 {
  static HWY_INLINE Real MulAdd(Real a, Real b, Real sums) {
    return hn::MulAdd(a, b, sums);
  }
};

#if HWY_TARGET <= HWY_AVX3
// Highway has this instruction only in a target of its own, for which every
// kernel would be compiled once more.
struct Avx512Bf16 {
  static HWY_INLINE Real MulAdd(Real a, Real b, Real sums) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
};
#endif

// The instruction adds the upper halves' product first, and so does this.
struct EmulatedAvx512Bf16 {
  static HWY_INLINE Real MulAdd(Real a, Real b, Real sums) {
    const Word upper = Splat(0xFFFF0000u);
    sums = hn::MulAdd(FloatOf(BitsOf(a) & upper), FloatOf(BitsOf(b) & upper),
                      sums);
    return hn::MulAdd(FloatOf(hn::ShiftLeft<16>(BitsOf(a))),
                      FloatOf(hn::ShiftLeft<16>(BitsOf(b))), sums);
  }
};

// Asks for the lines that the end of the tile touches.
HWY_INLINE void PrefetchRows(const Matrix& matrix, int rows, int columns) {
  const int size = matrix.values.bf16 ? 2 : 4;
  const char* row = static_cast<const char*>(matrix.values.data);
  for (int i = 0; i < rows; ++i, row += matrix.row_stride * size) {
    for (int at = 0; at < columns * size; at += 64)
      __builtin_prefetch(row + at);
  }
}

HWY_INLINE void PrefetchResult(const Tile& tile, int rows, int columns) {
  PrefetchRows(tile.c, rows, columns);
  if (tile.addend.values && tile.addend.values.data != tile.c.values.data)
    PrefetchRows(tile.addend, rows, columns);
}

// Sets c from `sums`, whose rows are `stride` apart, for any types and sizes.
HWY_NOINLINE void FinishTile(const Tile& tile, const float* sums, int stride) {
  const Matrix c = tile.c, addend = tile.addend;
  const int rows = tile.rows, columns = tile.columns;
  const Real alpha = Splat(tile.alpha);
  for (int row = 0; row < rows; ++row, sums += stride) {
    const Values to = c.values + row * c.row_stride;
    const Values from = addend.values + row * addend.row_stride;
    for (int i = 0; i < columns; i += kLanes) {
      Store(addend.values
                ? hn::MulAdd(Load(sums + i), alpha, Load(from, i, columns))
                : Load(sums + i) * alpha,
            to, i, columns);
    }
  }
}

template <typename Arithmetic, int kRows, int kVectors>
void MultiplyInVectors(const Tile& tile) {
  constexpr int kColumns = kVectors * kLanes;
  PrefetchResult(tile, kRows, kColumns);
  Real sums[kRows][kVectors];
  TRAIND_UNROLL
  for (int row = 0; row < kRows; ++row) {
    TRAIND_UNROLL
    for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::Zero(kF32);
  }
  const float* a = tile.a;
  const float* b = tile.b;
  const int64_t a_stride = tile.a_stride, b_stride = tile.b_stride;
  HWY_UNROLL(2)
  for (const float* end = a + tile.words; a != end; ++a, b += b_stride) {
    Real b_row[kVectors];
    TRAIND_UNROLL
    for (int i = 0; i < kVectors; ++i) b_row[i] = Load(b + i * kLanes);
    TRAIND_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Real factor = Splat(a[row * a_stride]);
      TRAIND_UNROLL
      for (int i = 0; i < kVectors; ++i)
        sums[row][i] = Arithmetic::MulAdd(factor, b_row[i], sums[row][i]);
    }
  }

  // Whole vectors of fp32 go straight to c, and all else through FinishTile.
  const bool direct = tile.columns == kColumns && !tile.c.values.bf16 &&
                      !tile.addend.values.bf16;
  HWY_ALIGN float spilled[kRows * kColumns];
  float* c = direct ? static_cast<float*>(tile.c.values.data) : spilled;
  const int64_t c_stride = direct ? tile.c.row_stride : kColumns;
  const auto* addend =
      direct ? static_cast<const float*>(tile.addend.values.data) : nullptr;
  const int64_t addend_stride = tile.addend.row_stride;
  const Real alpha = Splat(direct ? tile.alpha : 1.0f);
  TRAIND_UNROLL
  for (int row = 0; row < kRows; ++row) {
    TRAIND_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      Store(addend == nullptr
                ? sums[row][i] * alpha
                : hn::MulAdd(sums[row][i], alpha,
                             Load(addend + row * addend_stride + i * kLanes)),
            c + row * c_stride + i * kLanes);
    }
  }
  if (!direct) FinishTile(tile, spilled, kColumns);
}

template <typename Arithmetic>
void MultiplyAnySize(const Tile& tile) {
  static constexpr auto kForms = []<int... kForm>(
                                     std::integer_sequence<int, kForm...>) {
    return std::array{&MultiplyInVectors<Arithmetic, kForm / kTileVectors + 1,
                                         kForm % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kForms[(tile.rows - 1) * kTileVectors + (tile.columns - 1) / kLanes](tile);
}

void MultiplyOnAmx(const Tile& tile) {
  PrefetchResult(tile, tile.rows, tile.columns);
  alignas(64) float sums[kAmxTileSize * kAmxTileSize];
  SumOnAmx(tile, sums);
  FinishTile(tile, sums, kAmxTileSize);
}

}  // namespace

TileKernel KernelWith(Bf16Instructions instructions) {
  if (instructions == Bf16Instructions::kAmx) {
    return {/*pairs=*/true, kAmxTileSize, kAmxTileSize, MultiplyOnAmx,
            /*needs_amx=*/true};
  }
  TileKernel kernel{/*pairs=*/false, kTileRows, kTileVectors * kLanes,
                    MultiplyAnySize<Fp32>};
  if (instructions == Bf16Instructions::kNone) return kernel;
  kernel.pairs = true;
  kernel.multiply = MultiplyAnySize<EmulatedAvx512Bf16>;
#if HWY_TARGET <= HWY_AVX3
  if (ProcessorHas(instructions)) kernel.multiply = MultiplyAnySize<Avx512Bf16>;
#endif
  return kernel;
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(KernelWith);

TileKernel TileKernel::For(bool bf16) {
  return HWY_DYNAMIC_DISPATCH(KernelWith)(bf16 ? ChosenBf16Instructions()
                                               : Bf16Instructions::kNone);
}

float* ThreadScratch(int64_t count) {
  thread_local std::vector<float> memory;
  constexpr int kLine = 64;
  if (std::ssize(memory) < count + kLine)
    memory = std::vector<float>(count + kLine);
  void* start = memory.data();
  size_t room = memory.size() * sizeof(float);
  return static_cast<float*>(
      std::align(kLine, count * sizeof(float), start, room));
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
