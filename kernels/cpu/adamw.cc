#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adamw.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

// AdamWElement in two halves. Short loops let the divider, which bounds the
// second half, start many vectors' work at once.
HWY_INLINE void UpdateMoments(const AdamWStep& step, const float* gradients,
                              int i, Floats first, Floats second,
                              FloatBlock& moments) {
  const Floats scaled =
      hn::LoadU(kF32, gradients + i) * Splat(step.gradient_scale);
  hn::StoreU(Fma(Splat(step.beta1), first, Splat(step.gain1) * scaled), kF32,
             moments.first + i);
  hn::StoreU(
      Fma(Splat(step.beta2), second, Splat(step.gain2) * scaled * scaled), kF32,
      moments.second + i);
}

HWY_INLINE void UpdateParameters(const AdamWStep& step, Floats first,
                                 Floats root, float* parameters) {
  const Floats decayed = hn::LoadU(kF32, parameters) * Splat(step.decay);
  hn::StoreU(Fma(Splat(-step.rate), first / (root + Splat(step.eps)), decayed),
             kF32, parameters);
}

HWY_INLINE void UpdateBlock(const AdamWStep& step, const float* gradients,
                            float* parameters, FloatBlock& state) {
  for (int i = 0; i < kBlockSize; i += kLanes) {
    UpdateMoments(step, gradients, i, hn::LoadU(kF32, state.first + i),
                  hn::LoadU(kF32, state.second + i), state);
    UpdateParameters(step, hn::LoadU(kF32, state.first + i),
                     hn::Sqrt(hn::LoadU(kF32, state.second + i)),
                     parameters + i);
  }
}

HWY_INLINE void Encode(const float* ratios, const float* roots,
                       uint32_t first_dither, QuantizedBlock& state) {
  const int shift = state.root_header.shift;
  const auto base = hn::Set(kI32, state.root_header.base);
  const Floats inverse_scale = Splat(1 / state.ratio_scale);
  Words dither =
      hn::Iota(kU32, 0) * Splat(kDitherPerElement) + Splat(first_dither);
  for (int i = 0; i < kBlockSize; i += kLanes) {
    const Words bits = hn::BitCast(kU32, hn::LoadU(kF32, roots + i));
    const Words rounded = hn::ShiftRightSame(
        bits + hn::ShiftRightSame(dither, 32 - shift), shift);
    const auto root_code = hn::IfThenZeroElse(
        hn::RebindMask(kI32, bits == hn::Zero(kU32)),
        hn::Max(hn::BitCast(kI32, rounded) - base, hn::Set(kI32, 1)));
    hn::StoreU(hn::DemoteTo(kU8, root_code), kU8, state.roots + i);

    const Floats noise =
        hn::ConvertTo(kF32, hn::BitCast(kI32, hn::ShiftLeft<8>(dither))) *
        Splat(0x1p-32f);
    const Floats ratio = Fma(hn::LoadU(kF32, ratios + i), inverse_scale, noise);
    hn::StoreU(hn::DemoteTo(kI8, hn::NearestInt(ratio)), kI8, state.ratios + i);
    dither += Splat(kDitherPerElement * kLanes);
  }
}

HWY_INLINE void UpdateBlock(const AdamWStep& step, const float* gradients,
                            float* parameters, int64_t offset,
                            QuantizedBlock& state) {
  HWY_ALIGN_MAX FloatBlock moments;
  const int shift = state.root_header.shift;
  const Words base = Splat(uint32_t{state.root_header.base});
  const Floats scale = Splat(state.ratio_scale);
  for (int i = 0; i < kBlockSize; i += kLanes) {
    const Words code = hn::PromoteTo(kU32, hn::LoadU(kU8, state.roots + i));
    const Floats root = hn::BitCast(
        kF32, hn::IfThenZeroElse(code == hn::Zero(kU32),
                                 hn::ShiftLeftSame(code + base, shift)));
    const Floats ratio = hn::ConvertTo(
        kF32, hn::PromoteTo(kI32, hn::LoadU(kI8, state.ratios + i)));
    UpdateMoments(step, gradients, i,
                  ratio * scale * (root + Splat(kRootFloor)), root * root,
                  moments);
  }

  HWY_ALIGN_MAX float ratios[kBlockSize];
  HWY_ALIGN_MAX float roots[kBlockSize];
  Words highest = hn::Zero(kU32);
  Words least_key = Splat(UINT32_MAX);
  Floats largest_ratio = hn::Zero(kF32);
  for (int i = 0; i < kBlockSize; i += kLanes) {
    __builtin_prefetch(parameters + kBlockSize + i);
    __builtin_prefetch(gradients + kBlockSize + i);
    const Floats first = hn::Load(kF32, moments.first + i);
    const Floats root = hn::Sqrt(hn::Load(kF32, moments.second + i));
    UpdateParameters(step, first, root, parameters + i);
    const Floats ratio = first / (root + Splat(kRootFloor));
    hn::Store(ratio, kF32, ratios + i);
    hn::Store(root, kF32, roots + i);
    highest = hn::Max(highest, hn::BitCast(kU32, root));
    least_key = hn::Min(least_key, hn::BitCast(kU32, root) - Splat(1u));
    largest_ratio = hn::Max(largest_ratio, hn::Abs(ratio));
  }

  state.root_header = MakeRootHeader(hn::ReduceMax(kU32, highest),
                                     hn::ReduceMin(kU32, least_key));
  state.ratio_scale = MakeRatioScale(hn::ReduceMax(kF32, largest_ratio));
  Encode(ratios, roots, Dither(offset, step.number), state);
}

}  // namespace

// Updates blocks [begin, end) of the segment. `step` is a copy so that the
// compiler knows that no store changes it.
void AdamWBlocks(AdamWStep step, const Segment& segment, int64_t begin,
                 int64_t end) {
  if (!segment.decays) step.decay = 1;
  for (int64_t block = begin; block < end; ++block) {
    const int64_t start = block * kBlockSize;
    if (segment.quantized) {
      UpdateBlock(step, segment.gradients + start, segment.parameters + start,
                  segment.offset + start,
                  static_cast<QuantizedBlock*>(segment.state)[block]);
    } else {
      UpdateBlock(step, segment.gradients + start, segment.parameters + start,
                  static_cast<FloatBlock*>(segment.state)[block]);
    }
  }
}

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(AdamWBlocks);
HWY_EXPORT(TargetName);

const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

void AdamW(const AdamWStep& step, std::span<const Segment> segments,
           const ParallelFor& parallel_for) {
  if (segments.empty()) return;
  const int64_t blocks = segments.back().blocks_before + segments.back().blocks;
  parallel_for(blocks, /*grain=*/64, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const Segment& segment =
          FindSegment(segments.data(), segments.size(), begin);
      const int64_t stop = Smaller(end - segment.blocks_before, segment.blocks);
      HWY_DYNAMIC_DISPATCH(AdamWBlocks)(step, segment,
                                        begin - segment.blocks_before, stop);
      begin = segment.blocks_before + stop;
    }
  });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
