// The bodies of the CUDA kernels of kernels/layers.h.
#ifndef KERNELS_CUDA_WARP_LAYERS_H_
#define KERNELS_CUDA_WARP_LAYERS_H_

#include <cmath>
#include <cstdint>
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

// Consecutive elements of a row, which a lane moves 16 bytes at a time if they
// are aligned.
inline constexpr int kPackSize = 8;
inline constexpr int kWarpSpan = kWarpLanes * kPackSize;

struct alignas(16) Pack {
  TRAIND_PORTABLE float& operator[](int i) { return at[i]; }
  float at[kPackSize];
};

// As words, which nvcc does not take apart.
struct alignas(16) Bf16Pack {
  uint32_t pairs[kPackSize / 2];
};

// nvcc moves a whole pack only through a pointer of its type. On the host that
// would break the rules of aliasing.
template <typename T>
TRAIND_PORTABLE T Read(const void* from) {
#ifdef __CUDA_ARCH__
  return *static_cast<const T*>(from);
#else
  T value;
  memcpy(&value, from, sizeof value);
  return value;
#endif
}

template <typename T>
TRAIND_PORTABLE void Write(T value, void* to) {
#ifdef __CUDA_ARCH__
  *static_cast<T*>(to) = value;
#else
  memcpy(to, &value, sizeof value);
#endif
}

TRAIND_PORTABLE bool IsWholePack(Values first, int64_t count) {
  return count >= kPackSize &&
         reinterpret_cast<uintptr_t>(first.data) % 16 == 0;
}

// From `i` on, of a row that ends at `end`. `filler` stands for what is beyond.
TRAIND_PORTABLE Pack LoadPack(Values row, int64_t i, int64_t end,
                              float filler = 0) {
  const Values from = row + i;
  Pack pack;
  if (!IsWholePack(from, end - i)) {
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j)
      pack[j] = i + j < end ? from.Get(j) : filler;
  } else if (from.bf16) {
    const Bf16Pack stored = Read<Bf16Pack>(from.data);
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j)
      pack[j] = scalar::FromBf16(stored.pairs[j / 2] >> (j % 2 * 16));
  } else {
    pack = Read<Pack>(from.data);
  }
  return pack;
}

TRAIND_PORTABLE void StorePack(Pack pack, Values row, int64_t i, int64_t end) {
  const Values to = row + i;
  if (!IsWholePack(to, end - i)) {
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j) {
      if (i + j < end) to.Set(j, pack[j]);
    }
  } else if (to.bf16) {
    Bf16Pack stored{};
    TRAIND_UNROLL
    for (int j = 0; j < kPackSize; ++j)
      stored.pairs[j / 2] |= scalar::ToNearestBf16(pack[j]) << (j % 2 * 16);
    Write(stored, to.data);
  } else {
    Write(pack, to.data);
  }
}

template <typename Task>
TRAIND_PORTABLE void ForEachElement(Task task) {
  TRAIND_UNROLL
  for (int j = 0; j < kPackSize; ++j) task(j);
}

// Calls task(lane, i) for each pack of a row. A pack is always the same lane's.
template <typename Warp, typename Task>
TRAIND_PORTABLE void ForEachPack(int64_t width, Task task) {
  Warp::ForEachLane([&](int lane) {
    for (int64_t i = lane * kPackSize; i < width; i += kWarpSpan) task(lane, i);
  });
}

// A warp takes a token, unless WarpsFor says otherwise.
template <typename Call>
int64_t WarpsFor(const Call& call) {
  return call.tokens;
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const NormCall& call, int64_t token) {
  const int64_t width = call.width;
  const int64_t row = token * width;
  const Values input{call.input + row};
  PerLane<Warp, float> sums{}, squares{};
  if (call.branch || call.centered) {
    ForEachPack<Warp>(width, [&](int lane, int64_t i) {
      Pack x =
          LoadPack(call.branch ? Values{call.previous + row} : input, i, width);
      if (call.branch) {
        Pack branch = LoadPack(call.branch + row, i, width);
        ForEachElement([&](int j) { x[j] += branch[j]; });
        StorePack(x, input, i, width);
      }
      ForEachElement([&](int j) { sums[lane] += x[j]; });
    });
  }
  const float mean = call.centered ? Warp::Reduce(sums, Sum()) / width : 0;
  ForEachPack<Warp>(width, [&](int lane, int64_t i) {
    Pack x = LoadPack(input, i, width, mean);
    ForEachElement(
        [&](int j) { squares[lane] += (x[j] - mean) * (x[j] - mean); });
  });
  const float inverse =
      1 / sqrtf(Warp::Reduce(squares, Sum()) / width + call.eps);
  ForEachPack<Warp>(width, [&](int /*lane*/, int64_t i) {
    Pack x = LoadPack(input, i, width);
    Pack weight = LoadPack(call.weight, i, width);
    Pack y = call.bias ? LoadPack(call.bias, i, width) : Pack{};
    ForEachElement([&](int j) { y[j] += (x[j] - mean) * inverse * weight[j]; });
    StorePack(y, call.output + row, i, width);
    if (i > 0) return;
    call.moments[2 * token] = mean;
    call.moments[2 * token + 1] = inverse;
  });
}

// After the tokens' warps comes one for each span of columns of each group.
inline int64_t WarpsFor(const NormBackwardCall& call) {
  return call.tokens + call.groups() * DivideUp(call.width, kWarpSpan);
}

TRAIND_PORTABLE Pack LoadUnit(const NormBackwardCall& call, int64_t token,
                              int64_t i) {
  Pack x = LoadPack({call.input + token * call.width}, i, call.width);
  const float mean = call.moments[2 * token];
  const float inverse = call.moments[2 * token + 1];
  ForEachElement([&](int j) { x[j] = (x[j] - mean) * inverse; });
  return x;
}

template <typename Warp>
TRAIND_PORTABLE void SumGroupWarp(const NormBackwardCall& call, int64_t warp) {
  const int64_t width = call.width;
  const int64_t spans = DivideUp(width, kWarpSpan);
  const int64_t group = warp / spans;
  const int64_t end = Min(call.tokens, (group + 1) * kTokensPerPartialSum);
  Warp::ForEachLane([&](int lane) {
    const int64_t i = warp % spans * kWarpSpan + lane * kPackSize;
    if (i >= width) return;
    Pack of_weight{}, of_bias{};
    for (int64_t token = group * kTokensPerPartialSum; token < end; ++token) {
      Pack unit = LoadUnit(call, token, i);
      Pack gradient = LoadPack(call.of_output + token * width, i, width);
      ForEachElement([&](int j) {
        of_weight[j] += gradient[j] * unit[j];
        of_bias[j] += gradient[j];
      });
    }
    const Values sums{call.partial_sums + 2 * group * width};
    StorePack(of_weight, sums, i, width);
    StorePack(of_bias, sums + width, i, width);
  });
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const NormBackwardCall& call, int64_t token) {
  if (token >= call.tokens)
    return SumGroupWarp<Warp>(call, token - call.tokens);
  const int64_t width = call.width;
  const int64_t row = token * width;
  const auto load_of_unit = [&](int64_t i) {
    Pack gradient = LoadPack(call.of_output + row, i, width);
    Pack weight = LoadPack(call.weight, i, width);
    ForEachElement([&](int j) { gradient[j] *= weight[j]; });
    return gradient;
  };
  PerLane<Warp, float> products{}, sums{};
  ForEachPack<Warp>(width, [&](int lane, int64_t i) {
    Pack unit = LoadUnit(call, token, i);
    Pack of_unit = load_of_unit(i);
    ForEachElement([&](int j) {
      products[lane] += of_unit[j] * unit[j];
      sums[lane] += of_unit[j];
    });
  });
  const float along_unit = Warp::Reduce(products, Sum()) / width;
  const float along_ones =
      call.centered ? Warp::Reduce(sums, Sum()) / width : 0;
  const float inverse = call.moments[2 * token + 1];
  ForEachPack<Warp>(width, [&](int /*lane*/, int64_t i) {
    Pack unit = LoadUnit(call, token, i);
    Pack of_unit = load_of_unit(i);
    Pack sum = LoadPack({call.of_stream + row}, i, width);
    ForEachElement([&](int j) {
      sum[j] += (of_unit[j] - along_ones - unit[j] * along_unit) * inverse;
    });
    StorePack(sum, {call.of_stream + row}, i, width);
    if (call.of_branch) StorePack(sum, call.of_branch + row, i, width);
  });
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const ActivateCall& call, int64_t token) {
  const int64_t width = call.width;
  const Values input = call.InputOf(token);
  const Values output = call.output + token * width;
  ForEachPack<Warp>(width, [&](int /*lane*/, int64_t i) {
    Pack x = LoadPack(input, i, width);
    Pack up = call.gated ? LoadPack(input + width, i, width) : Pack{};
    Pack y = call.backward ? LoadPack(output, i, width) : Pack{};
    ForEachElement([&](int j) {
      const Activated gate = Activate(call.kind, x[j]);
      const float factor = call.gated ? up[j] : 1;
      x[j] = y[j] * factor * gate.slope;
      up[j] = y[j] * gate.value;
      y[j] = gate.value * factor;
    });
    StorePack(y, output, i, width);
    if (call.backward) StorePack(x, input, i, width);
    if (call.backward && call.gated) StorePack(up, input + width, i, width);
  });
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const RotateCall& call, int64_t token) {
  const int64_t pairs = call.pairs;
  const int packs = DivideUp(pairs, kPackSize);
  const Values turns{call.turns + 2 * token * pairs};
  Warp::ForEachLane([&](int lane) {
    for (int pack = lane; pack < call.heads.count * packs; pack += kWarpLanes) {
      const Values values = call.heads.At(token, pack / packs);
      const int64_t i = pack % packs * kPackSize;
      Pack cosine = LoadPack(turns, i, pairs),
           sine = LoadPack(turns + pairs, i, pairs);
      Pack x = LoadPack(values, i, pairs),
           y = LoadPack(values + pairs, i, pairs);
      ForEachElement([&](int j) {
        const float turned = x[j] * cosine[j] - y[j] * sine[j] * call.direction;
        y[j] = y[j] * cosine[j] + x[j] * sine[j] * call.direction;
        x[j] = turned;
      });
      StorePack(x, values, i, pairs);
      StorePack(y, values + pairs, i, pairs);
    }
  });
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const CrossEntropyCall& call, int64_t token) {
  // Finite, so that a lane without logits adds no NaN.
  constexpr float kLowest = -3e38f;
  const int64_t end = call.vocabulary;
  const Values logits = call.logits + token * call.stride;
  const int64_t target = call.targets[token];
  const float hit = logits.Get(target);
  // Each lane's sum is relative to its highest logit so far.
  PerLane<Warp, float> highests, sums{};
  Warp::ForEachLane([&](int lane) { highests[lane] = kLowest; });
  ForEachPack<Warp>(end, [&](int lane, int64_t i) {
    Pack x = LoadPack(logits, i, end, kLowest);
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
  Warp::ForEachLane([&](int lane) {
    if (lane == 0) call.losses[token] = loss;
  });
  if (!call.backward) return;
  const float inverse = 1 / sum;
  const float of_target = expm1f(-loss);
  ForEachPack<Warp>(end, [&](int /*lane*/, int64_t i) {
    Pack x = LoadPack(logits, i, end);
    ForEachElement([&](int j) {
      x[j] = i + j == target ? of_target : Exp(x[j] - highest) * inverse;
    });
    StorePack(x, logits, i, end);
  });
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_WARP_LAYERS_H_
