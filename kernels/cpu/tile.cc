#include "kernels/cpu/tile.h"

#include <array>
#include <utility>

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

// The kinds of arithmetic. MulAdd adds the products of two vectors of words to
// a vector of sums, and StoreBf16 rounds a vector of sums.
struct Fp32 {
  static HWY_INLINE Real MulAdd(Real a, Real b, Real sums) {
    return hn::MulAdd(a, b, sums);
  }
  static HWY_INLINE void StoreBf16(Real value, void* to) {
    Store(value, {to, /*bf16=*/true}, 0, kLanes);
  }
};

// The instruction adds the upper halves' product first, and so does this.
struct EmulatedAvx512Bf16 : Fp32 {
  static HWY_INLINE Real MulAdd(Real a, Real b, Real sums) {
    const Word upper = Splat(0xFFFF0000u);
    sums = hn::MulAdd(FloatOf(BitsOf(a) & upper), FloatOf(BitsOf(b) & upper),
                      sums);
    return hn::MulAdd(FloatOf(hn::ShiftLeft<16>(BitsOf(a))),
                      FloatOf(hn::ShiftLeft<16>(BitsOf(b))), sums);
  }
};

#if HWY_TARGET <= HWY_AVX3
// Highway has these instructions only in a target of its own, for which every
// kernel would be compiled once more.
struct Avx512Bf16 {
  static HWY_INLINE Real MulAdd(Real a, Real b, Real sums) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
  static HWY_INLINE void StoreBf16(Real value, void* to) {
    hn::Vec<decltype(kU16)> rounded;
    asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(value.raw));
    hn::StoreU(rounded, kU16, static_cast<uint16_t*>(to));
  }
};
#else
using Avx512Bf16 = EmulatedAvx512Bf16;
#endif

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

// Sets c from `sums`, whose rows are `stride` apart. The constant types keep
// branches out of the loop over whole vectors.
template <typename Arithmetic, bool kBf16Result, bool kAdds, bool kBf16Addend>
void FinishRows(const Tile& tile, const float* sums, int stride) {
  Values c{tile.c.values.data, kBf16Result};
  Values addend{tile.addend.values.data, kBf16Addend};
  const int64_t c_stride = tile.c.row_stride;
  const int64_t addend_stride = tile.addend.row_stride;
  const int columns = tile.columns;
  const Real alpha = Splat(tile.alpha);
  for (int left = tile.rows; left > 0; --left) {
    const auto result = [&](int i, int count) HWY_ATTR {
      if constexpr (!kAdds) return Load(sums + i) * alpha;
      return hn::MulAdd(Load(sums + i), alpha, Load(addend + i, 0, count));
    };
    int i = 0;
    for (; i + kLanes <= columns; i += kLanes) {
      kBf16Result ? Arithmetic::StoreBf16(result(i, kLanes), (c + i).data)
                  : Store(result(i, kLanes), c + i, 0, kLanes);
    }
    if (i < columns) Store(result(i, columns - i), c, i, columns);
    sums += stride;
    c = c + c_stride;
    if constexpr (kAdds) addend = addend + addend_stride;
  }
}

template <typename Arithmetic>
void FinishTile(const Tile& tile, const float* sums, int stride) {
  static constexpr void (*kForms[2][3])(const Tile&, const float*, int) = {
      {FinishRows<Arithmetic, false, false, false>,
       FinishRows<Arithmetic, false, true, false>,
       FinishRows<Arithmetic, false, true, true>},
      {FinishRows<Arithmetic, true, false, false>,
       FinishRows<Arithmetic, true, true, false>,
       FinishRows<Arithmetic, true, true, true>}};
  const Values addend = tile.addend.values;
  kForms[tile.c.values.bf16][addend ? 1 + addend.bf16 : 0](tile, sums, stride);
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
  if (!direct) FinishTile<Arithmetic>(tile, spilled, kColumns);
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

template <typename Arithmetic>
void MultiplyOnAmx(const Tile& tile) {
  PrefetchResult(tile, tile.rows, tile.columns);
  alignas(64) float sums[kAmxTileSize * kAmxTileSize];
  SumOnAmx(tile, sums);
  FinishTile<Arithmetic>(tile, sums, kAmxTileSize);
}

}  // namespace

// Below AVX-512 the native and the emulated arithmetic are one type.
// NOLINTBEGIN(misc-redundant-expression)
TileKernel KernelWith(Bf16Instructions instructions) {
  const bool native = ProcessorHas(Bf16Instructions::kAvx512Bf16);
  if (instructions == Bf16Instructions::kAmx) {
    return {
        /*pairs=*/true, kAmxTileSize, kAmxTileSize,
        native ? MultiplyOnAmx<Avx512Bf16> : MultiplyOnAmx<EmulatedAvx512Bf16>,
        /*needs_amx=*/true};
  }
  TileKernel kernel{/*pairs=*/false, kTileRows, kTileVectors * kLanes,
                    MultiplyAnySize<Fp32>};
  if (instructions == Bf16Instructions::kNone) return kernel;
  kernel.pairs = true;
  kernel.multiply = native ? MultiplyAnySize<Avx512Bf16>
                           : MultiplyAnySize<EmulatedAvx512Bf16>;
  return kernel;
}
// NOLINTEND(misc-redundant-expression)

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(KernelWith);

TileKernel TileKernel::For(bool bf16) {
  return HWY_DYNAMIC_DISPATCH(KernelWith)(bf16 ? ChosenBf16Instructions()
                                               : Bf16Instructions::kNone);
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
