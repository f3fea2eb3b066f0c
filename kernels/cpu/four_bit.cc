#include "kernels/cpu/four_bit.h"

#include <algorithm>

#include "kernels/cpu/aligned_memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/four_bit.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Real LookUp(const float* table, Word codes) {
  const auto indices = hn::BitCast(kI32, codes);
  if constexpr (kLanes == 16) {
    return hn::TableLookupLanes(Load(table), hn::IndicesFromVec(kF32, indices));
  } else {
    return hn::GatherIndex(kF32, table, indices);
  }
}

// A block has only 16 distinct values, so it scales and rounds those, and then
// looks its elements up.
template <bool kToBf16>
HWY_INLINE void DecodeBlock(const Levels& levels, const FourBitBlock& block,
                            void* to) {
  float table[16];
  for (int i = 0; i < 16; i += kLanes) {
    const Real exact = Load(levels.at + i) * Splat(block.absmax);
    Store(kToBf16 ? hn::PromoteTo(kF32, hn::DemoteTo(kBf16, exact)) : exact,
          table + i);
  }
  for (int64_t i = 0; i < kFourBitBlockSize / 2; i += kLanes) {
    const Word bytes = hn::PromoteTo(kU32, hn::LoadU(kU8, block.codes + i));
    const Real even = LookUp(table, hn::ShiftRight<4>(bytes));
    const Real odd = LookUp(table, bytes & Splat(15u));
    if constexpr (kToBf16) {
      const hn::Repartition<uint16_t, decltype(kU32)> halves;
      const Word pairs = hn::ShiftRight<16>(BitsOf(even)) | BitsOf(odd);
      hn::StoreU(hn::BitCast(halves, pairs), halves,
                 static_cast<uint16_t*>(to) + 2 * i);
    } else {
      hn::StoreInterleaved2(even, odd, kF32, static_cast<float*>(to) + 2 * i);
    }
  }
}

}  // namespace

void DecodeBlocks(const Levels& levels, const FourBitBlock* blocks,
                  int64_t count, Values to) {
  for (int64_t i = 0; i < count; ++i, to = to + kFourBitBlockSize) {
    to.bf16 ? DecodeBlock<true>(levels, blocks[i], to.data)
            : DecodeBlock<false>(levels, blocks[i], to.data);
  }
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(DecodeBlocks);

namespace {

// Decodes `count` runs of `length` elements of the call's b, which start at
// element `first` and are `stride` apart. They are the rows of the result,
// which is valid until the thread's next call.
Matrix DecodeRuns(const GemmCall& call, int64_t first, int64_t stride,
                  int64_t count, int64_t length) {
  constexpr int64_t kBlock = kFourBitBlockSize;
  constexpr int64_t kRunsAhead = 8;
  // Whole blocks are decoded, so each row has a margin on both sides.
  const int64_t row_stride = RoundUp(length, kBlock) + 2 * kBlock;
  thread_local AlignedMemory memory;
  const Matrix rows{
      Values{memory.Reserve(count * row_stride), call.b.values.bf16} + kBlock,
      row_stride, 1};
  for (int64_t row = 0; row < count; ++row, first += stride) {
    const int64_t skipped = first % kBlock;
    const int64_t blocks = DivideUp(skipped + length, kBlock);
    if (row + kRunsAhead < count) {
      const FourBitBlock* ahead =
          call.b_blocks + (first + kRunsAhead * stride) / kBlock;
      for (int64_t i = 0; i < blocks; ++i) __builtin_prefetch(ahead + i);
    }
    HWY_DYNAMIC_DISPATCH(DecodeBlocks)(call.b_levels,
                                       call.b_blocks + first / kBlock, blocks,
                                       rows.At(row, -skipped));
  }
  return rows;
}

}  // namespace

void Dequantize(const DequantizeCall& call) {
  const int64_t whole = call.elements / kFourBitBlockSize;
  HWY_DYNAMIC_DISPATCH(DecodeBlocks)(call.levels, call.blocks, whole,
                                     call.output);
  for (int64_t i = whole * kFourBitBlockSize; i < call.elements; ++i)
    call.output.Set(i, FourBitElement(call.levels, call.blocks, i));
}

void PackFourBitColumns(const GemmCall& call, int64_t first_row,
                        int64_t first_column, int64_t depth, int64_t columns,
                        bool pairs, const Panels& to) {
  const Matrix& b = call.b;
  const int64_t first =
      first_row * b.row_stride + first_column * b.column_stride;
  Panels part = to;
  if (b.column_stride == 1) {
    constexpr int64_t kWords = 2 * kPackUnit;
    const int64_t step = pairs ? 2 * kWords : kWords;
    for (int64_t row = 0; row < depth; row += step) {
      const int64_t count = std::min(step, depth - row);
      PackColumns(DecodeRuns(call, first + row * b.row_stride, b.row_stride,
                             count, columns),
                  count, columns, pairs, part);
      part.words += kWords * to.columns;
    }
    return;
  }
  for (int64_t column = 0; column < columns; column += to.columns) {
    const int64_t count = std::min(to.columns, columns - column);
    PackColumns(DecodeRuns(call, first + column * b.column_stride,
                           b.column_stride, count, depth)
                    .Transposed(),
                depth, count, pairs, part);
    part.words += to.stride;
  }
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
