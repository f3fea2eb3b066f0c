#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/codecs-inl.h"
#include "kernels/rules-inl.h"

// Blocks are updated this many at a time. All are encoded at the end, which
// hides the long wait for each one's headers.
constexpr int kBatchBlocks = 4;

// Consecutive blocks of a segment. `after` may be `before`.
struct Batch {
  int64_t first_block;
  int blocks;
  const float* gradients;
  const float* before;
  float* after;
};

// Floats in a cache line.
constexpr int kLine = 16;

// The hardware's prefetcher stalls while blocks are worked on in the cache.
HWY_INLINE void PrefetchAhead(const void* address) {
  __builtin_prefetch(static_cast<const char*>(address) + 1024);
}

HWY_INLINE Word DitherOfLanes(Dither dither, int64_t index, uint32_t step) {
  return hn::Iota(kU32, 0) * Splat(dither.per_element) +
         Splat(dither.At(index, step));
}

HWY_INLINE Word LoadCodes(Codec codec, const uint8_t* codes) {
  if (codec != Codec::kRatio) return hn::PromoteTo(kU32, hn::LoadU(kU8, codes));
  return hn::BitCast(
      kU32, hn::PromoteTo(kI32, hn::BitCast(kI8, hn::LoadU(kU8, codes))));
}

// Handling four vectors at once takes half as many shuffles.
HWY_INLINE void StoreCodes(Codec codec, const Word (&codes)[4], uint8_t* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 4; ++i) {
    const int32_t code = hn::GetLane(codes[i]);
    to[i] = codec == Codec::kRatio ? std::min(code, 127) : std::max(code, 0);
  }
#else
  const hn::Repartition<int16_t, decltype(kU32)> halves;
  const hn::Repartition<int8_t, decltype(kU32)> signed_bytes;
  const hn::Repartition<uint8_t, decltype(kU32)> bytes;
  const auto low = hn::OrderedDemote2To(halves, hn::BitCast(kI32, codes[0]),
                                        hn::BitCast(kI32, codes[1]));
  const auto high = hn::OrderedDemote2To(halves, hn::BitCast(kI32, codes[2]),
                                         hn::BitCast(kI32, codes[3]));
  hn::StoreU(
      codec == Codec::kRatio
          ? hn::BitCast(bytes, hn::OrderedDemote2To(signed_bytes, low, high))
          : hn::OrderedDemote2To(bytes, low, high),
      bytes, to);
#endif
}

template <typename Rule, bool kTrial>
HWY_INLINE void UpdateFloats(const Step& step, const TensorStep& tensor,
                             const Batch& batch, int block, float* state) {
  constexpr int kStates = Rule::Layout().states;
  for (int i = 0; i < kBlockSize; i += kLanes) {
    const int at = block * kBlockSize + i;
    PrefetchAhead(batch.gradients + at);
    PrefetchAhead(batch.before + at);
    Real states[kMaxStates];
    TRAIND_UNROLL
    for (int s = 0; s < kStates; ++s) {
      __builtin_prefetch(state + (kStates + s) * kBlockSize + i);
      states[s] = Load(state + s * kBlockSize + i);
    }
    Store(UpdateElement<Rule>(step, tensor, Load(batch.gradients + at),
                              Load(batch.before + at), states),
          batch.after + at);
    TRAIND_UNROLL
    for (int s = 0; s < kStates && !kTrial; ++s) {
      Store(states[s], state + s * kBlockSize + i);
    }
  }
}

HWY_INLINE bool HasZero(const uint8_t (&codes)[kBlockSize]) {
  const hn::CappedTag<uint8_t, 64> bytes;
  auto least = hn::Set(bytes, 1);
  TRAIND_UNROLL
  for (size_t i = 0; i < kBlockSize; i += hn::MaxLanes(bytes)) {
    least = hn::Min(least, hn::LoadU(bytes, codes + i));
  }
  return !hn::AllFalse(bytes, least == hn::Zero(bytes));
}

// Runs the rule's Accumulate on a block, and leaves the states in `held` after
// TakeRoots. The usual block has no L2 decay and no zero in its first root.
template <typename Rule, bool kUsual, int kStates>
HWY_INLINE void AccumulateBlock(const Step& step, TensorStep tensor,
                                const float* gradients, const float* parameters,
                                const QuantizedBlock<kStates>& stored,
                                FloatBlock<kStates>& held, float* accumulated) {
  constexpr StateLayout kLayout = Rule::Layout();
  Grid grids[kStates];
  TRAIND_UNROLL
  for (int s = 0; s < kStates; ++s) {
    grids[s] = Grid::Of(kLayout.codecs[s], stored.headers[s]);
  }
  grids[0].without_zeros = kUsual;
  if (kUsual) tensor.l2 = 0;
  for (int line = 0; line < kBlockSize; line += kLine) {
    PrefetchAhead(gradients + line);
    TRAIND_UNROLL
    for (int j = 0; j < kLine; j += kLanes) {
      const int i = line + j;
      Word codes[kStates];
      TRAIND_UNROLL
      for (int s = 0; s < kStates; ++s) {
        codes[s] = LoadCodes(kLayout.codecs[s], stored.codes[s] + i);
      }
      Real states[kMaxStates];
      DecodeStates<Rule>(grids, codes, states);
      const Real gradient =
          EffectiveGradient(tensor, Load(gradients + i), Load(parameters + i));
      Store(Rule::Accumulate(step, gradient, states), accumulated + i);
      TakeRoots<Rule>(states);
      TRAIND_UNROLL
      for (int s = 0; s < kStates; ++s) Store(states[s], held.values[s] + i);
    }
  }
}

// Runs the rule's Direction on a block. It leaves the values to quantize in
// `held`, and computes their headers.
template <typename Rule, bool kTrial, int kStates>
HWY_INLINE void MoveBlock(const Step& step, const TensorStep& tensor,
                          const float* accumulated, const float* before,
                          float* after, FloatBlock<kStates>& held,
                          uint32_t* headers) {
  constexpr StateLayout kLayout = Rule::Layout();
  Extent<Word> extents[kStates];
  TRAIND_UNROLL
  for (int s = 0; s < kStates; ++s) extents[s] = EmptyExtent();
  for (int line = 0; line < kBlockSize; line += kLine) {
    PrefetchAhead(before + line);
    TRAIND_UNROLL
    for (int j = 0; j < kLine; j += kLanes) {
      const int i = line + j;
      Real states[kMaxStates];
      TRAIND_UNROLL
      for (int s = 0; s < kStates; ++s) states[s] = Load(held.values[s] + i);
      const Real direction =
          Rule::Direction(step, Load(accumulated + i), states);
      if (!kTrial) ToStored<Rule>(states, extents);
      TRAIND_UNROLL
      for (int s = 0; s < kStates; ++s) Store(states[s], held.values[s] + i);
      Store(Moved(tensor, Load(before + i), direction), after + i);
    }
  }
  TRAIND_UNROLL
  for (int s = 0; s < kStates && !kTrial; ++s) {
    headers[s] = MakeHeader(kLayout.codecs[s],
                            {hn::ReduceMax(kU32, extents[s].highest),
                             hn::ReduceMin(kU32, extents[s].least_key),
                             hn::ReduceSum(kU32, extents[s].census)});
  }
}

HWY_INLINE void EncodeState(Codec codec, const Grid& grid, const float* values,
                            Word dither, Word stride, uint8_t* stored) {
  for (int i = 0; i < kBlockSize; i += 4 * kLanes) {
    __builtin_prefetch(stored + i + kBatchBlocks * sizeof(QuantizedBlock<2>));
    Word codes[4];
    TRAIND_UNROLL
    for (int j = 0; j < 4; ++j, dither += stride) {
      codes[j] = Encode(codec, grid, Load(values + i + j * kLanes), dither);
    }
    StoreCodes(codec, codes, stored + i);
  }
}

template <typename Rule, int kStates>
HWY_INLINE void EncodeBlock(const FloatBlock<kStates>& held, Word dither,
                            QuantizedBlock<kStates>& stored) {
  constexpr StateLayout kLayout = Rule::Layout();
  TRAIND_UNROLL
  for (int s = 0; s < kStates; ++s) {
    const Codec codec = kLayout.codecs[s];
    Grid grid = Grid::Of(codec, stored.headers[s]);
    const Word first = DitherOfState(dither, s);
    const Word stride = DitherOfState(Splat(StateDither().At(kLanes, 0)), s);
    // Two calls, so that each is compiled for its case.
    if (codec == Codec::kRoot && grid.shift < kWidestRootShift) {
      grid.covers_all = true;
      EncodeState(codec, grid, held.values[s], first, stride, stored.codes[s]);
    } else {
      EncodeState(codec, grid, held.values[s], first, stride, stored.codes[s]);
    }
  }
}

template <typename Rule, bool kTrial, int kStates>
HWY_INLINE void UpdateQuantized(const Step& step, const TensorStep& tensor,
                                const Batch& batch, int64_t offset,
                                QuantizedBlock<kStates>* stored) {
  HWY_ALIGN_MAX FloatBlock<kStates> held[kBatchBlocks];
  HWY_ALIGN_MAX float accumulated[kBlockSize];
  for (int b = 0; b < batch.blocks; ++b) {
    const int start = b * kBlockSize;
    const float* gradients = batch.gradients + start;
    const float* before = batch.before + start;
    if (tensor.l2 == 0 && (Rule::Layout().codecs[0] != Codec::kRoot ||
                           !HasZero(stored[b].codes[0]))) {
      AccumulateBlock<Rule, true>(step, tensor, gradients, before, stored[b],
                                  held[b], accumulated);
    } else {
      AccumulateBlock<Rule, false>(step, tensor, gradients, before, stored[b],
                                   held[b], accumulated);
    }
    MoveBlock<Rule, kTrial>(step, tensor, accumulated, before,
                            batch.after + start, held[b], stored[b].headers);
  }
  for (int b = 0; b < batch.blocks && !kTrial; ++b) {
    EncodeBlock<Rule>(
        held[b],
        DitherOfLanes(StateDither(), offset + b * kBlockSize, step.number),
        stored[b]);
  }
}

// The arguments are copies so that the compiler knows that no store changes
// them.
template <typename Rule, bool kTrial>
void UpdateBatch(const Step step, const Segment& segment, const Batch batch) {
  constexpr int kStates = Rule::Layout().states;
  const TensorStep tensor = segment.step;
  if constexpr (kStates > 0) {
    if (segment.quantized) {
      return UpdateQuantized<Rule, kTrial>(
          step, tensor, batch, segment.offset + batch.first_block * kBlockSize,
          &QuantizedState<kStates>(segment, batch.first_block));
    }
  }
  for (int b = 0; b < batch.blocks; ++b) {
    UpdateFloats<Rule, kTrial>(
        step, tensor, batch, b,
        static_cast<float*>(segment.state) +
            (batch.first_block + b) * kStates * kBlockSize);
  }
}

void Widen(const uint16_t* rounded, int count, float* values) {
  for (int i = 0; i < count; i += kLanes) {
    PrefetchAhead(rounded + i);
    Store(FromBf16(hn::PromoteTo(kU32, hn::LoadU(kU16, rounded + i))),
          values + i);
  }
}

void RoundToNearest(const float* values, int count, uint16_t* rounded) {
  for (int i = 0; i < count; i += kLanes) {
    PrefetchAhead(rounded + i);
    hn::StoreU(hn::TruncateTo(kU16, ToNearestBf16(Load(values + i))), kU16,
               rounded + i);
  }
}

void RoundStochastically(const float* values, int count, Word dither,
                         uint16_t* rounded) {
  for (int i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::TruncateTo(kU16, ToDitheredBf16(Load(values + i), dither)),
               kU16, rounded + i);
    dither += Splat(ParameterDither().At(kLanes, 0));
  }
}

}  // namespace

// Updates blocks [begin, end) of the segment.
void UpdateBlocks(const Step& step, const Segment& segment, int64_t begin,
                  int64_t end) {
  if (segment.step.skips()) return;
  const auto update = WithRule(step.rule, [&]<typename Rule>(Rule) {
    return step.trial ? UpdateBatch<Rule, true> : UpdateBatch<Rule, false>;
  });
  HWY_ALIGN_MAX float widened[kBatchBlocks * kBlockSize];
  HWY_ALIGN_MAX float tried[kBatchBlocks * kBlockSize];
  for (int64_t block = begin; block < end; block += kBatchBlocks) {
    const int blocks = std::min<int64_t>(kBatchBlocks, end - block);
    const int count = blocks * kBlockSize;
    const int64_t start = block * kBlockSize;
    float* values = segment.exact != nullptr ? segment.exact + start : widened;
    if (segment.exact == nullptr)
      Widen(segment.rounded + start, count, widened);
    update(step, segment,
           {block, blocks, segment.gradients + start, values,
            step.trial ? tried : values});
    if (step.trial) {
      for (int b = 0; b < blocks; ++b) {
        segment.old_squares[block + b] = SumOfSquares(values + b * kBlockSize);
        segment.new_squares[block + b] = SumOfSquares(tried + b * kBlockSize);
      }
    } else if (segment.exact == nullptr) {
      RoundStochastically(
          values, count,
          DitherOfLanes(ParameterDither(), segment.offset + start, step.number),
          segment.rounded + start);
    } else if (segment.rounded != nullptr) {
      RoundToNearest(values, count, segment.rounded + start);
    }
  }
}

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(UpdateBlocks);
HWY_EXPORT(TargetName);

const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

void Update(const UpdateCall& call, const ParallelFor& parallel_for) {
  parallel_for(call.blocks, /*grain=*/64, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const Segment& segment = FindSegment(call.segments, call.count, begin);
      const int64_t stop = Min(end - segment.blocks_before, segment.blocks);
      HWY_DYNAMIC_DISPATCH(UpdateBlocks)(call.step, segment,
                                         begin - segment.blocks_before, stop);
      begin = segment.blocks_before + stop;
    }
  });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
