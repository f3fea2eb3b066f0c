#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/cpu/delta_rule.h"
#include "kernels/cpu/four_bit.h"
#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::kernels::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/activation-inl.h"
#include "kernels/convolution-inl.h"
#include "kernels/noise-inl.h"
#include "kernels/softcap-inl.h"
#include "kernels/sum_rows-inl.h"
// These need the soft cap.
#include "kernels/cached_attention-inl.h"
#include "kernels/divergence-inl.h"

struct OneThread {
  template <typename Task>
  HWY_INLINE static void ForEach(int64_t count, Task task) {
    for (int64_t n = 0; n < count; ++n) task(n);
  }

  template <typename Task>
  HWY_INLINE static void ForEachVector(int64_t width, Task task) {
    for (int64_t i = 0; i < width; i += kLanes) task(i);
  }

  template <typename Row>
  HWY_INLINE static float SumOf(int64_t width, Row row) {
    Real sums = hn::Zero(kF32);
    for (int64_t i = 0; i < width; i += kLanes)
      sums += Within(row(i), i, width, 0);
    return SumOfLanes(sums);
  }

  template <typename Row>
  HWY_INLINE static float HighestOf(int64_t width, Row row) {
    Real highest = Splat(-kInfinity);
    for (int64_t i = 0; i < width; i += kLanes)
      highest = Max(highest, Within(row(i), i, width, -kInfinity));
    return hn::ReduceMax(kF32, highest);
  }
};

template <typename Call>
HWY_INLINE Real LoadWeight(const Call& norm, int64_t i) {
  return Load(norm.weight, i, norm.width) + Splat(norm.weight_offset);
}

void RunToken(const NormCall call, int64_t token) {
  const int64_t width = call.width;
  const int64_t row = token * width;
  const Values input = call.input + row;
  Real sum = hn::Zero(kF32);
  for (int64_t i = 0; i < width; i += kLanes) {
    if (call.branch) {
      const Values previous{call.previous + row};
      Store(Load(previous, i, width) + Load(call.branch + row, i, width), input,
            i, width);
    }
    sum += Load(input, i, width);
  }
  const float mean = call.centered ? SumOfLanes(sum) / width : 0;
  Real squares = hn::Zero(kF32);
  for (int64_t i = 0; i < width; i += kLanes) {
    const Real x = Within(Load(input, i, width) - Splat(mean), i, width, 0);
    squares = hn::MulAdd(x, x, squares);
  }
  const float inverse = 1 / std::sqrt(SumOfLanes(squares) / width + call.eps);
  for (int64_t i = 0; i < width; i += kLanes) {
    Real y = (Load(input, i, width) - Splat(mean)) * Splat(inverse) *
             LoadWeight(call, i);
    if (call.bias) y += Load(call.bias, i, width);
    Store(y, call.output + row, i, width);
  }
  call.mean_rstd[2 * token] = mean;
  call.mean_rstd[2 * token + 1] = inverse;
}

void RunToken(const NormBackwardCall call, int64_t token) {
  const int64_t width = call.width;
  const int64_t row = token * width;
  const Values input = call.input + row;
  const Real mean = Splat(call.mean_rstd[2 * token]);
  const Real inverse = Splat(call.mean_rstd[2 * token + 1]);
  float* sums = call.partial_sums + token / kTokensPerPartialSum * 2 * width;
  if (token % kTokensPerPartialSum == 0) std::fill_n(sums, 2 * width, 0);
  const Values grad_weight{sums}, grad_bias{sums + width};
  Real along_unit = hn::Zero(kF32), along_ones = hn::Zero(kF32);
  for (int64_t i = 0; i < width; i += kLanes) {
    const Real unit = (Load(input, i, width) - mean) * inverse;
    const Real gradient = Load(call.grad_output + row, i, width);
    const Real grad_unit = gradient * LoadWeight(call, i);
    along_unit = hn::MulAdd(grad_unit, unit, along_unit);
    along_ones += grad_unit;
    Store(hn::MulAdd(gradient, unit, Load(grad_weight, i, width)), grad_weight,
          i, width);
    Store(gradient + Load(grad_bias, i, width), grad_bias, i, width);
  }
  along_unit = Splat(SumOfLanes(along_unit) / width);
  along_ones = Splat(call.centered ? SumOfLanes(along_ones) / width : 0);
  const Values grad_residual{call.grad_residual};
  for (int64_t i = 0; i < width; i += kLanes) {
    const Real unit = (Load(input, i, width) - mean) * inverse;
    const Real grad_unit =
        Load(call.grad_output + row, i, width) * LoadWeight(call, i);
    const Real sum = hn::MulAdd(
        grad_unit - along_ones - unit * along_unit, inverse,
        grad_residual ? Load(grad_residual + row, i, width) : hn::Zero(kF32));
    if (grad_residual) Store(sum, grad_residual + row, i, width);
    if (call.grad_branch) Store(sum, call.grad_branch + row, i, width);
  }
}

void RunToken(const ActivateCall call, int64_t token) {
  const int64_t width = call.width;
  const Values input = call.InputOf(token);
  const Values output = call.output + token * width;
  const Real scale = Splat(call.scales != nullptr ? call.scales[token] : 1.0f);
  Real grad_scale = hn::Zero(kF32);
  for (int64_t i = 0; i < width; i += kLanes) {
    const Activated gate = Activate(call.kind, Load(input, i, width));
    const Real up = call.gated ? Load(input + width, i, width) : Splat(1.0f);
    if (call.backward) {
      const Real grad_output = Load(output, i, width);
      grad_scale = hn::MulAdd(grad_output, gate.value * up, grad_scale);
      const Real gradient = grad_output * scale;
      Store(gradient * up * gate.slope, input, i, width);
      if (call.gated) Store(gradient * gate.value, input + width, i, width);
    }
    Store(gate.value * up * scale, output, i, width);
  }
  if (call.backward && call.scales != nullptr)
    call.scales[token] = SumOfLanes(grad_scale);
}

// Runs the kernels whose source CUDA shares.
template <typename Call>
void RunToken(const Call call, int64_t task) {
  RunTask<OneThread>(call, task);
}

void RunToken(const RopeCall call, int64_t token) {
  const int64_t pairs = call.pairs;
  const Values rope_cos_sin{call.rope_cos_sin + 2 * token * pairs};
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const Real cosine = Load(rope_cos_sin, i, pairs);
    const Real sine =
        Load(rope_cos_sin + pairs, i, pairs) * Splat(call.direction);
    for (int64_t head = 0; head < call.heads.count; ++head) {
      const Values values = call.heads.At(token, head);
      const Real x = Load(values, i, pairs);
      const Real y = Load(values + pairs, i, pairs);
      Store(x * cosine - y * sine, values, i, pairs);
      Store(y * cosine + x * sine, values + pairs, i, pairs);
    }
  }
}

// The elements of a head's two halves that rotate together.
struct Halves {
  Real low, high;
};

HWY_INLINE Halves LoadHalves(Values head, int64_t i, int64_t half) {
  return {Load(head, i, half), Load(head + half, i, half)};
}

HWY_INLINE void StoreHalves(Halves x, Values head, int64_t i, int64_t half) {
  Store(x.low, head, i, half);
  Store(x.high, head + half, i, half);
}

HWY_INLINE Halves Rotated(Halves x, Halves rope_cos_sin, float direction) {
  const Real cosine = rope_cos_sin.low,
             sine = rope_cos_sin.high * Splat(direction);
  return {x.low * cosine - x.high * sine, x.high * cosine + x.low * sine};
}

HWY_INLINE Halves Times(Halves a, Halves b) {
  return {a.low * b.low, a.high * b.high};
}

HWY_INLINE Halves Times(Halves a, Real factor) {
  return Times(a, {factor, factor});
}

void RunToken(const HeadNormCall call, int64_t token) {
  const int64_t width = call.head_dim, half = width / 2;
  const auto angles = [&](int64_t i) HWY_ATTR {
    if (call.rope_cos_sin == nullptr) return Halves{Splat(1.0f), Splat(0.0f)};
    return LoadHalves({call.rope_cos_sin + token * width}, i, half);
  };
  const auto weights = [&](int64_t i) HWY_ATTR {
    const Halves stored = LoadHalves(call.weight, i, half);
    const Real offset = Splat(call.weight_offset);
    return Halves{stored.low + offset, stored.high + offset};
  };
  const Values grad_weight{call.backward ? call.partial_sums + token * width
                                         : nullptr};
  if (call.backward) std::fill_n(call.partial_sums + token * width, width, 0);
  for (int64_t head = 0; head < call.heads.count; ++head) {
    const Values values = call.heads.At(token, head);
    const Values input = call.SavedAt(token, head);
    // Returns the gradient of the norm's output.
    const auto gradient = [&](int64_t i) HWY_ATTR {
      return Rotated(LoadHalves(values, i, half), angles(i), -1);
    };
    Real squares = hn::Zero(kF32), products = hn::Zero(kF32);
    for (int64_t i = 0; i < half; i += kLanes) {
      const Halves x = LoadHalves(call.backward ? input : values, i, half);
      squares += x.low * x.low + x.high * x.high;
      if (!call.backward) {
        StoreHalves(x, input, i, half);
        continue;
      }
      const Halves product = Times(Times(gradient(i), weights(i)), x);
      products += product.low + product.high;
    }
    const Real inverse =
        Splat(1 / std::sqrt(SumOfLanes(squares) / width + call.eps));
    const Real along_unit = Splat(SumOfLanes(products) / width) * inverse;
    for (int64_t i = 0; i < half; i += kLanes) {
      const Halves unit = Times(LoadHalves(input, i, half), inverse);
      const Halves weight = weights(i);
      if (!call.backward) {
        StoreHalves(Rotated(Times(unit, weight), angles(i), 1), values, i,
                    half);
        continue;
      }
      const Halves grad_output = gradient(i);
      const Halves sum = LoadHalves(grad_weight, i, half);
      StoreHalves({hn::MulAdd(grad_output.low, unit.low, sum.low),
                   hn::MulAdd(grad_output.high, unit.high, sum.high)},
                  grad_weight, i, half);
      const Halves grad_unit = Times(grad_output, weight);
      StoreHalves(Times({grad_unit.low - unit.low * along_unit,
                         grad_unit.high - unit.high * along_unit},
                        inverse),
                  values, i, half);
    }
  }
}

template <bool kCapped>
void CrossEntropy(const CrossEntropyCall call, int64_t token) {
  const int64_t end = call.vocab_size;
  const Values logits = call.logits + token * call.stride;
  const auto cap = [&](Real x) HWY_ATTR {
    return kCapped ? SoftCap(x, call.softcap) : x;
  };
  const auto slope = [&](Real capped) HWY_ATTR {
    return kCapped ? SoftCapSlope(capped, call.softcap) : Splat(1.0f);
  };
  const auto highest_from = [&](int64_t first, int64_t last) HWY_ATTR {
    return OneThread::HighestOf(last - first, [&](int64_t i) HWY_ATTR {
      return Load(logits, first + i, end);
    });
  };
  // The search for the highest logit pauses at the target, which tells if that
  // comes first.
  const int64_t target = call.targets[token];
  const float own = logits.Get(target);
  const float earlier = highest_from(0, target);
  const float later = highest_from(target, end);
  const Real highest = cap(Splat(std::max(earlier, later)));
  Real sums = hn::Zero(kF32), gaps = hn::Zero(kF32);
  for (int64_t i = 0; i < end; i += kLanes) {
    const Real gap = cap(Load(logits, i, end)) - highest;
    sums += Within(Exp(gap), i, end, 0);
    gaps += Within(gap, i, end, 0);
  }
  const float sum = SumOfLanes(sums);
  const Real hit = cap(Splat(own));
  const float own_gap = hn::GetLane(hit - highest);
  const float loss = call.losses[token] = std::log(sum) - own_gap;
  const float smoothing = call.label_smoothing, spread = smoothing / end;
  if (smoothing > 0)
    call.losses[token] += smoothing * own_gap - spread * SumOfLanes(gaps);
  if (call.hits != nullptr)
    call.hits[token] = own > earlier && own == later && !std::isnan(loss);
  if (!call.backward) return;
  for (int64_t i = 0; i < end; i += kLanes) {
    const Real logit = cap(Load(logits, i, end));
    Store(
        (Exp(logit - highest) * Splat(1 / sum) - Splat(spread)) * slope(logit),
        logits, i, end);
  }
  logits.Set(target, (std::expm1(-loss) - (spread - smoothing)) *
                         hn::GetLane(slope(hit)));
}

void RunToken(const CrossEntropyCall& call, int64_t token) {
  call.softcap > 0 ? CrossEntropy<true>(call, token)
                   : CrossEntropy<false>(call, token);
}

void RunToken(const DequantizeCall& call, int64_t task) {
  const int64_t first = task * DequantizeCall::kTaskSize;
  Dequantize({std::min(DequantizeCall::kTaskSize, call.elements - first),
              call.blocks + first / kFourBitBlockSize, call.levels,
              call.output + first});
}

}  // namespace

void RunTokens(const LayerCall& call, int64_t begin, int64_t end) {
  for (int64_t token = begin; token < end; ++token) {
    std::visit(
        [token]<typename Call>(const Call& one) {
          if constexpr (!std::is_same_v<Call, DeltaRuleCall>)
            RunToken(one, token);
        },
        call);
  }
}

}  // namespace traind::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::kernels::cpu {

HWY_EXPORT(RunTokens);

void Run(const LayerCall& call, const ParallelFor& parallel_for) {
  if (const auto* delta_rule = std::get_if<DeltaRuleCall>(&call))
    return DeltaRule(*delta_rule, parallel_for);
  const int64_t tokens =
      std::visit([](const auto& one) { return TasksOf(one); }, call);
  // One thread computes all of a partial sum.
  constexpr int64_t kGroup = kTokensPerPartialSum;
  parallel_for(DivideUp(tokens, kGroup), /*grain=*/1,
               [&](int64_t begin, int64_t end) {
                 HWY_DYNAMIC_DISPATCH(RunTokens)(call, begin * kGroup,
                                                 Min(end * kGroup, tokens));
               });
}

}  // namespace traind::kernels::cpu
#endif  // HWY_ONCE
