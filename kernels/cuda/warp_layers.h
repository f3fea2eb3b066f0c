// Defines the bodies of the CUDA kernels for activations, RoPE, cross-entropy
// and 4-bit weights. kernels/layers.h has their formulas. One warp handles one
// token, or one task of a DequantizeCall.
#ifndef KERNELS_CUDA_WARP_LAYERS_H_
#define KERNELS_CUDA_WARP_LAYERS_H_

#include <cmath>
#include <cstdint>
#include "kernels/cuda/packs.h"
#include "kernels/cuda/warp.h"
#include "kernels/layers.h"

namespace traind::kernels::cuda {

using scalar::Abs;
using scalar::Real;
using scalar::Splat;

TRAIND_PORTABLE Real Exp(Real x) { return expf(x); }
TRAIND_PORTABLE Real PositiveOrZero(Real test, Real value) {
  return test <= 0 ? 0 : value;
}

#include "kernels/activation-inl.h"
#include "kernels/softcap-inl.h"

// Calls task(lane, i) for each pack of a row, where i is the pack's first
// index. A given pack always goes to the same lane.
template <typename Warp, typename Task>
TRAIND_PORTABLE void ForEachPack(int64_t width, Task task) {
  Warp::ForEachLane([&](int lane) {
    for (int64_t i = lane * kPackSize; i < width; i += kWarpSpan) task(lane, i);
  });
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const ActivateCall& call, int64_t token) {
  const int64_t width = call.width;
  const Values input = call.InputOf(token);
  const Values output = call.output + token * width;
  const float scale = call.scales != nullptr ? call.scales[token] : 1;
  PerLane<Warp, float> grad_scales{};
  ForEachPack<Warp>(width, [&](int lane, int64_t i) {
    Pack x = LoadPack(input, i, width);
    Pack up = call.gated ? LoadPack(input + width, i, width) : Pack{};
    Pack y = call.backward ? LoadPack(output, i, width) : Pack{};
    ForEachElement([&](int j) {
      const Activated gate = Activate(call.kind, x[j]);
      const float factor = call.gated ? up[j] : 1;
      grad_scales[lane] += y[j] * gate.value * factor;
      x[j] = y[j] * scale * factor * gate.slope;
      up[j] = y[j] * scale * gate.value;
      y[j] = gate.value * factor * scale;
    });
    StorePack(y, output, i, width);
    if (call.backward) StorePack(x, input, i, width);
    if (call.backward && call.gated) StorePack(up, input + width, i, width);
  });
  if (!call.backward || call.scales == nullptr) return;
  const float grad_scale = Warp::Reduce(grad_scales, Sum());
  Warp::ForEachLane([&](int lane) {
    if (lane == 0) call.scales[token] = grad_scale;
  });
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const RopeCall& call, int64_t token) {
  const int64_t pairs = call.pairs;
  const int packs = DivideUp(pairs, kPackSize);
  const Values rope_cos_sin{call.rope_cos_sin + 2 * token * pairs};
  Warp::ForEachLane([&](int lane) {
    for (int pack = lane; pack < call.heads.count * packs; pack += kWarpLanes) {
      const Values values = call.heads.At(token, pack / packs);
      const int64_t i = pack % packs * kPackSize;
      Pack cosine = LoadPack(rope_cos_sin, i, pairs),
           sine = LoadPack(rope_cos_sin + pairs, i, pairs);
      Pack x = LoadPack(values, i, pairs),
           y = LoadPack(values + pairs, i, pairs);
      ForEachElement([&](int j) {
        const float rotated =
            x[j] * cosine[j] - y[j] * sine[j] * call.direction;
        y[j] = y[j] * cosine[j] + x[j] * sine[j] * call.direction;
        x[j] = rotated;
      });
      StorePack(x, values, i, pairs);
      StorePack(y, values + pairs, i, pairs);
    }
  });
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const CrossEntropyCall& call, int64_t token) {
  // This is finite, so that a lane without logits does not produce a NaN.
  constexpr float kLowest = -3e38f;
  const int64_t end = call.vocab_size;
  const Values logits = call.logits + token * call.stride;
  const int64_t target = call.targets[token];
  const bool capped = call.softcap > 0;
  const auto cap = [&](float x) {
    return capped ? SoftCap(x, call.softcap) : x;
  };
  const float own = logits.Get(target);
  const float hit = cap(own);
  // As in an online softmax, each lane's sum of exponentials is relative to its
  // highest logit so far.
  PerLane<Warp, float> highests, sums{}, totals{};
  // Is 1 once a lane has seen a logit that torch.argmax prefers to the
  // target's.
  PerLane<Warp, float> beaten{};
  Warp::ForEachLane([&](int lane) { highests[lane] = kLowest; });
  ForEachPack<Warp>(end, [&](int lane, int64_t i) {
    Pack x = LoadPack(logits, i, end);
    // These count the pack's elements before the target, and before the end.
    const int earlier = Min<int64_t>(Max<int64_t>(target - i, 0), kPackSize);
    const int count = Min<int64_t>(end - i, kPackSize);
    ForEachElement([&](int j) {
      if (j < count && (j < earlier ? x[j] >= own : x[j] > own))
        beaten[lane] = 1;
      x[j] = j < count ? cap(x[j]) : kLowest;
      if (j < count) totals[lane] += x[j];
    });
    float highest = highests[lane];
    ForEachElement([&](int j) { highest = Max(x[j], highest); });
    sums[lane] *= Exp(highests[lane] - highest);
    ForEachElement([&](int j) { sums[lane] += Exp(x[j] - highest); });
    highests[lane] = highest;
  });
  const float highest = Warp::Reduce(highests, Highest());
  Warp::ForEachLane(
      [&](int lane) { sums[lane] *= Exp(highests[lane] - highest); });
  const float sum = Warp::Reduce(sums, Sum());
  const float loss = logf(sum) - (hit - highest);
  const float smoothing = call.label_smoothing, spread = smoothing / end;
  const float smoothed =
      smoothing > 0
          ? loss + (smoothing * hit - spread * Warp::Reduce(totals, Sum()))
          : loss;
  const bool first = Warp::Reduce(beaten, Highest()) == 0 && !std::isnan(loss);
  Warp::ForEachLane([&](int lane) {
    if (lane != 0) return;
    call.losses[token] = smoothed;
    if (call.hits != nullptr) call.hits[token] = first ? 1 : 0;
  });
  if (!call.backward) return;
  const float inverse = 1 / sum;
  const float grad_target = expm1f(-loss) - (spread - smoothing);
  ForEachPack<Warp>(end, [&](int /*lane*/, int64_t i) {
    Pack x = LoadPack(logits, i, end);
    ForEachElement([&](int j) {
      const float logit = cap(x[j]);
      x[j] = i + j == target ? grad_target
                             : Exp(logit - highest) * inverse - spread;
      if (capped) x[j] *= SoftCapSlope(logit, call.softcap);
    });
    StorePack(x, logits, i, end);
  });
}

// A pack's codes are one 32-bit word.
template <typename Warp>
TRAIND_PORTABLE void RunWarp(const DequantizeCall& call, int64_t task) {
  constexpr int64_t kSize = DequantizeCall::kTaskSize;
  const int64_t first = task * kSize;
  const int64_t count = Min(kSize, call.elements - first);
  ForEachPack<Warp>(count, [&](int /*lane*/, int64_t i) {
    const FourBitBlock& block = call.blocks[(first + i) / kFourBitBlockSize];
    const auto word = Read<uint32_t>(block.codes + i % kFourBitBlockSize / 2);
    const float absmax = block.absmax;
    Pack values;
    ForEachElement([&](int j) {
      values[j] = DecodeFourBit(call.levels, absmax, word >> (j / 2 * 8), j);
    });
    StorePack(values, call.output + first, i, count);
  });
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_WARP_LAYERS_H_
