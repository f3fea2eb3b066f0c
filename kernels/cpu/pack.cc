#include "kernels/cpu/pack.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pack.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

// Gathers four floats from every fourth row, to fill a vector of this tag.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadBlocks(Tag tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(
        tag, LoadBlocks(half, from + hn::MaxLanes(half) * stride, stride),
        LoadBlocks(half, from, stride));
  }
}

// Transposes kLanes rows, up to a multiple of four columns.
HWY_INLINE void Transpose(const float* from, int64_t from_stride,
                          int64_t columns, float* to, int64_t to_stride) {
  for (int64_t i = 0; i < columns; i += 4, from += 4, to += 4 * to_stride) {
    const Real a = LoadBlocks(kF32, from, from_stride),
               b = LoadBlocks(kF32, from + from_stride, from_stride),
               c = LoadBlocks(kF32, from + 2 * from_stride, from_stride),
               d = LoadBlocks(kF32, from + 3 * from_stride, from_stride);
    const Real ac_low = hn::InterleaveLower(kF32, a, c),
               ac_high = hn::InterleaveUpper(kF32, a, c),
               bd_low = hn::InterleaveLower(kF32, b, d),
               bd_high = hn::InterleaveUpper(kF32, b, d);
    Store(hn::InterleaveLower(kF32, ac_low, bd_low), to);
    Store(hn::InterleaveUpper(kF32, ac_low, bd_low), to + to_stride);
    Store(hn::InterleaveLower(kF32, ac_high, bd_high), to + 2 * to_stride);
    Store(hn::InterleaveUpper(kF32, ac_high, bd_high), to + 3 * to_stride);
  }
}

// The copies for one type of source and one kind of word.
template <bool kFromBf16, bool kPairs>
struct Packer {
  // Numbers in a word.
  static constexpr int kPerWord = kPairs ? 2 : 1;

  // The constant type lets the compiler drop the branches of Load.
  static HWY_INLINE Values Typed(Values values) {
    return {values.data, kFromBf16};
  }

  static HWY_INLINE int64_t PaddedWords(int64_t depth) {
    return RoundUp(DivideUp(depth, kPerWord), kPackUnit);
  }

  // Makes words of numbers that lie along the depth.
  static HWY_INLINE void CopyAlong(Values source, int64_t depth, float* to) {
    const Values from = Typed(source), words{to, kPairs};
    const int64_t end = PaddedWords(depth) * kPerWord;
    int64_t i = 0;
    if constexpr (kFromBf16 == kPairs) {
      for (; i + kPerWord * kLanes <= depth; i += kPerWord * kLanes) {
        Store(Load(static_cast<const float*>((from + i).data)),
              to + i / kPerWord);
      }
    }
    for (; i + kLanes <= depth; i += kLanes)
      Store(Load(from + i, 0, kLanes), words + i, 0, kLanes);
    for (; i < end; i += kLanes) {
      Store(i < depth ? Load(from, i, depth) : hn::Zero(kF32), words + i, 0,
            kLanes);
    }
  }

  // Rounds a tie away from zero, which takes fewer instructions than to even.
  static HWY_INLINE Word UpperHalf(Real value) {
    if constexpr (kFromBf16) return BitsOf(value);
    return (BitsOf(value) + Splat(0x8000u)) & Splat(0xFFFF0000u);
  }

  // Makes one word for each of `count` columns, from the row at `first` and,
  // for pairs, from the one at `second`, which is null beyond the depth.
  static HWY_INLINE Real WordsAcross(Values first, Values second, int64_t i,
                                     int64_t count) {
    const Real values = Load(Typed(first), i, count);
    if constexpr (!kPairs) return values;
    const Word lower = hn::ShiftRight<16>(UpperHalf(values));
    return FloatOf(second ? lower | UpperHalf(Load(Typed(second), i, count))
                          : lower);
  }

  // Packs a [depth, columns] matrix whose rows are contiguous.
  static HWY_INLINE void CopyAcross(const Matrix b, int64_t depth,
                                    int64_t columns, const Panels to,
                                    Lookahead ahead) {
    const int64_t words = PaddedWords(depth);
    for (int64_t word = 0; word < words; ++word) {
      ahead.Advance();
      const int64_t row = word * kPerWord;
      const Values first = Typed(b.values) + row * b.row_stride;
      const Values second = row + 1 < depth ? first + b.row_stride : Values{};
      float* panel = to.words + word * to.columns;
      for (int64_t start = 0; start < columns;
           start += to.columns, panel += to.stride) {
        const int64_t end = std::min(start + to.columns, columns);
        for (int64_t i = start; i < end; i += kLanes) {
          Store(
              row < depth ? WordsAcross(first, second, i, end) : hn::Zero(kF32),
              panel + i - start);
        }
      }
    }
  }

  static void Rows(const Matrix a, int64_t rows, int64_t depth, float* to,
                   int64_t stride) {
    if (a.column_stride == 1) {
      for (int64_t row = 0; row < rows; ++row)
        CopyAlong(a.At(row, 0), depth, to + row * stride);
      return;
    }
    constexpr int kRows = 64, kDepth = kPackUnit * kPerWord;
    HWY_ALIGN float staged[kPackUnit * kRows];
    for (int64_t i = 0; i < depth; i += kDepth) {
      for (int64_t row = 0; row < rows; row += kRows) {
        const int64_t count = std::min<int64_t>(kRows, rows - row);
        CopyAcross(a.From(row, i).Transposed(),
                   std::min<int64_t>(kDepth, depth - i), count, {staged, kRows},
                   Lookahead(a, 0, 0, 1));
        for (int word = 0; word < kPackUnit; word += kLanes) {
          Transpose(staged + word * kRows, kRows, count,
                    to + row * stride + i / kPerWord + word, stride);
        }
      }
    }
  }

  static void Columns(const Matrix b, int64_t depth, int64_t columns,
                      const Panels to) {
    // Rows or columns are asked for this far ahead of their copy.
    constexpr int kAhead = 4;
    if (b.column_stride == 1) {
      return CopyAcross(b, depth, columns, to,
                        Lookahead(b.From(kAhead, 0), depth - kAhead, columns,
                                  DivideUp(depth, kPerWord)));
    }
    constexpr int kWords = 25 * kPackUnit, kDepth = kWords * kPerWord;
    HWY_ALIGN float staged[kLanes * kWords];
    Lookahead ahead(b.From(0, kAhead), depth, columns - kAhead, columns);
    for (int64_t column = 0; column < columns; column += kLanes) {
      float* panel =
          to.words + column / to.columns * to.stride + column % to.columns;
      for (int64_t i = 0; i < depth; i += kDepth) {
        const int64_t count = std::min<int64_t>(kDepth, depth - i);
        for (int lane = 0; lane < kLanes; ++lane) {
          ahead.Advance();
          if (column + lane < columns) {
            CopyAlong(b.At(i, column + lane), count, staged + lane * kWords);
          } else {
            std::fill_n(staged + lane * kWords, PaddedWords(count), 0);
          }
        }
        Transpose(staged, kWords, PaddedWords(count),
                  panel + i / kPerWord * to.columns, to.columns);
      }
    }
  }
};

}  // namespace

void PackAnyRows(const Matrix& a, int64_t rows, int64_t depth, bool pairs,
                 float* to, int64_t stride) {
  static constexpr decltype(&Packer<false, false>::Rows) kForms[2][2] = {
      {Packer<false, false>::Rows, Packer<false, true>::Rows},
      {Packer<true, false>::Rows, Packer<true, true>::Rows}};
  kForms[a.values.bf16][pairs](a, rows, depth, to, stride);
}

void PackAnyColumns(const Matrix& b, int64_t depth, int64_t columns, bool pairs,
                    const Panels& to) {
  static constexpr decltype(&Packer<false, false>::Columns) kForms[2][2] = {
      {Packer<false, false>::Columns, Packer<false, true>::Columns},
      {Packer<true, false>::Columns, Packer<true, true>::Columns}};
  kForms[b.values.bf16][pairs](b, depth, columns, to);
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(PackAnyRows);
HWY_EXPORT(PackAnyColumns);

void PackRows(const Matrix& a, int64_t rows, int64_t depth, bool pairs,
              float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(PackAnyRows)(a, rows, depth, pairs, to, stride);
}

void PackColumns(const Matrix& b, int64_t depth, int64_t columns, bool pairs,
                 const Panels& to) {
  HWY_DYNAMIC_DISPATCH(PackAnyColumns)(b, depth, columns, pairs, to);
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
