// Defines the bodies of the CUDA kernels for norms. kernels/layers.h has their
// formulas. Each kernel reads a row from device memory once, as far as the row
// fits in registers.
#ifndef KERNELS_CUDA_WARP_NORMS_H_
#define KERNELS_CUDA_WARP_NORMS_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/packs.h"
#include "kernels/cuda/warp.h"
#include "kernels/layers.h"

namespace traind::kernels::cuda {

// A row of the residual stream is too large for one warp's registers, so a
// whole thread block of this many lanes handles it.
inline constexpr int kBlockLanes = 256;
inline constexpr int kBlockSpan = kBlockLanes * kPackSize;

// Is true for the calls that RunBlock implements. RunWarp implements the
// others.
template <typename Call>
inline constexpr bool kTakesBlocks =
    std::is_same_v<Call, NormCall> || std::is_same_v<Call, NormBackwardCall>;

// Calls `task` with the number of packs of a row that each lane should keep in
// registers, as a std::integral_constant.
template <typename Task>
auto WithHeldPacks(int64_t width, Task task) {
  if (width <= kBlockSpan) return task(std::integral_constant<int, 1>());
  if (width <= 2 * kBlockSpan) return task(std::integral_constant<int, 2>());
  return task(std::integral_constant<int, 4>());
}

// Calls task(held[n], i) for each pack that the lane keeps in registers, where
// i is the pack's first index in the row. Then it calls overflow(i) for the
// lane's remaining packs.
template <typename Held, int kHeld, typename Task, typename Overflow>
TRAIND_PORTABLE void VisitPacks(int lane, int64_t width, Held (&held)[kHeld],
                                Task task, Overflow overflow) {
  TRAIND_UNROLL
  for (int n = 0; n < kHeld; ++n) {
    const int64_t i = n * kBlockSpan + lane * kPackSize;
    if (i < width) task(held[n], i);
  }
  for (int64_t i = kHeld * kBlockSpan + lane * kPackSize; i < width;
       i += kBlockSpan) {
    overflow(i);
  }
}

inline int64_t BlocksFor(const NormCall& call) { return call.tokens; }

template <typename Block, int kHeld>
TRAIND_PORTABLE void RunBlock(const NormCall& call, int64_t token) {
  const int64_t width = call.width;
  const int64_t row = token * width;
  const Values input = call.input + row;
  PerLane<Block, Pack[kHeld]> held;
  // Calls task(lane, x, i) for each pack of the input.
  const auto visit = [&](auto task) {
    Block::ForEachLane([&](int lane) {
      VisitPacks(
          lane, width, held[lane],
          [&](Pack& x, int64_t i) { task(lane, x, i); },
          [&](int64_t i) {
            Pack x = LoadPack(input, i, width);
            task(lane, x, i);
          });
    });
  };

  PerLane<Block, float> sums{}, squares{};
  visit([&](int lane, Pack& x, int64_t i) {
    x = LoadPack(call.branch ? Values{call.previous + row} : input, i, width);
    if (call.branch) {
      Pack branch = LoadPack(call.branch + row, i, width);
      ForEachElement([&](int j) { x[j] += branch[j]; });
      StorePack(x, input, i, width);
    }
    ForEachElement([&](int j) { sums[lane] += x[j]; });
  });
  const float mean = call.centered ? Block::Reduce(sums, Sum()) / width : 0;
  visit([&](int lane, Pack& x, int64_t i) {
    ForEachElement([&](int j) {
      if (i + j < width) squares[lane] += (x[j] - mean) * (x[j] - mean);
    });
  });
  const float inverse =
      1 / sqrtf(Block::Reduce(squares, Sum()) / width + call.eps);
  visit([&](int /*lane*/, Pack& x, int64_t i) {
    Pack weight = LoadPack(call.weight, i, width);
    Pack y = call.bias ? LoadPack(call.bias, i, width) : Pack{};
    ForEachElement([&](int j) {
      y[j] += (x[j] - mean) * inverse * (weight[j] + call.weight_offset);
    });
    StorePack(y, call.output + row, i, width);
    if (i > 0) return;
    call.mean_rstd[2 * token] = mean;
    call.mean_rstd[2 * token + 1] = inverse;
  });
}

// One thread block goes through the tokens of one group, and accumulates the
// gradients of the weight and the bias.
inline int64_t BlocksFor(const NormBackwardCall& call) { return call.groups(); }

template <typename Block, int kHeld>
TRAIND_PORTABLE void RunBlock(const NormBackwardCall& call, int64_t group) {
  struct Held {
    // These hold the current token's normalized input, before the weight is
    // applied, and the gradient with respect to it.
    Pack unit, grad_unit;
    Pack grad_weight, grad_bias;
  };
  const int64_t width = call.width;
  const int64_t first = group * kTokensPerPartialSum;
  const int64_t end = Min(call.tokens, first + kTokensPerPartialSum);
  const Values partial_sums{call.partial_sums + 2 * group * width};
  const auto store_sums = [&](Held& pack, int64_t i) {
    StorePack(pack.grad_weight, partial_sums, i, width);
    StorePack(pack.grad_bias, partial_sums + width, i, width);
  };
  PerLane<Block, Held[kHeld]> held{};
  for (int64_t token = first; token < end; ++token) {
    const int64_t row = token * width;
    const float mean = call.mean_rstd[2 * token];
    const float inverse = call.mean_rstd[2 * token + 1];
    const auto load = [&](Held& pack, int64_t i) {
      Pack x = LoadPack(call.input + row, i, width, mean);
      Pack gradient = LoadPack(call.grad_output + row, i, width);
      Pack weight = LoadPack(call.weight, i, width);
      ForEachElement([&](int j) {
        pack.unit[j] = (x[j] - mean) * inverse;
        pack.grad_unit[j] = gradient[j] * (weight[j] + call.weight_offset);
        pack.grad_weight[j] += gradient[j] * pack.unit[j];
        pack.grad_bias[j] += gradient[j];
      });
    };

    PerLane<Block, float> products{}, sums{};
    Block::ForEachLane([&](int lane) {
      const auto add_up = [&](Held& pack, int64_t i) {
        load(pack, i);
        ForEachElement([&](int j) {
          products[lane] += pack.grad_unit[j] * pack.unit[j];
          sums[lane] += pack.grad_unit[j];
        });
      };
      VisitPacks(lane, width, held[lane], add_up, [&](int64_t i) {
        Held pack{};
        if (token > first) {
          pack.grad_weight = LoadPack(partial_sums, i, width);
          pack.grad_bias = LoadPack(partial_sums + width, i, width);
        }
        add_up(pack, i);
        store_sums(pack, i);
      });
    });
    const float along_unit = Block::Reduce(products, Sum()) / width;
    const float along_ones =
        call.centered ? Block::Reduce(sums, Sum()) / width : 0;

    const auto pass_on = [&](Held& pack, int64_t i) {
      const Values grad_residual{call.grad_residual};
      Pack sum =
          grad_residual ? LoadPack(grad_residual + row, i, width) : Pack{};
      ForEachElement([&](int j) {
        sum[j] += (pack.grad_unit[j] - along_ones - pack.unit[j] * along_unit) *
                  inverse;
      });
      if (grad_residual) StorePack(sum, grad_residual + row, i, width);
      if (call.grad_branch) StorePack(sum, call.grad_branch + row, i, width);
    };
    Block::ForEachLane([&](int lane) {
      VisitPacks(lane, width, held[lane], pass_on, [&](int64_t i) {
        Held pack{};
        load(pack, i);
        pass_on(pack, i);
      });
    });
  }
  Block::ForEachLane([&](int lane) {
    VisitPacks(lane, width, held[lane], store_sums, [](int64_t /*i*/) {});
  });
}

// One warp handles one token, and several of its heads at once. A lane holds
// one pack from each half of a head, because RoPE rotates those elements
// together.
template <typename Warp>
TRAIND_PORTABLE void RunWarp(const HeadNormCall& call, int64_t token) {
  static_assert(HeadNormCall::kWidestOnCuda == 2 * kWarpSpan);
  struct Halves {
    Pack low, high;
  };
  const int64_t half = call.head_dim / 2;
  int lanes_per_head = 1;
  while (lanes_per_head * kPackSize < half) lanes_per_head *= 2;
  const auto start = [&](int lane) {
    return lane % lanes_per_head * kPackSize;
  };
  const auto load = [&](Values row, int lane) {
    return Halves{LoadPack(row, start(lane), half),
                  LoadPack(row + half, start(lane), half)};
  };
  const auto store = [&](const Halves& values, Values row, int lane) {
    StorePack(values.low, row, start(lane), half);
    StorePack(values.high, row + half, start(lane), half);
  };
  const auto load_weight = [&](int lane) {
    Halves weight = load(call.weight, lane);
    ForEachElement([&](int j) {
      weight.low[j] += call.weight_offset;
      weight.high[j] += call.weight_offset;
    });
    return weight;
  };
  const auto rotate = [&](Halves& x, float direction, int lane) {
    if (call.rope_cos_sin == nullptr) return;
    Halves rope_cos_sin =
        load({call.rope_cos_sin + token * call.head_dim}, lane);
    ForEachElement([&](int j) {
      const float cosine = rope_cos_sin.low[j],
                  sine = rope_cos_sin.high[j] * direction;
      const float low = x.low[j] * cosine - x.high[j] * sine;
      x.high[j] = x.high[j] * cosine + x.low[j] * sine;
      x.low[j] = low;
    });
  };

  PerLane<Warp, Halves> inputs, gradients, grad_weights{};
  for (int64_t first = 0; first < call.heads.count;
       first += kWarpLanes / lanes_per_head) {
    // Calls task(lane, the head, its saved input) on lanes that have a head.
    const auto for_each_head = [&](auto task) {
      Warp::ForEachLane([&](int lane) {
        const int64_t head = first + lane / lanes_per_head;
        if (head < call.heads.count)
          task(lane, call.heads.At(token, head), call.SavedAt(token, head));
      });
    };
    PerLane<Warp, float> squares{}, products{};
    for_each_head([&](int lane, Values head, Values saved) {
      Halves& x = inputs[lane] = load(call.backward ? saved : head, lane);
      ForEachElement([&](int j) {
        squares[lane] += x.low[j] * x.low[j] + x.high[j] * x.high[j];
      });
      if (!call.backward) return store(x, saved, lane);
      Halves& g = gradients[lane] = load(head, lane);
      Halves weight = load_weight(lane);
      rotate(g, -1, lane);
      ForEachElement([&](int j) {
        products[lane] += g.low[j] * weight.low[j] * x.low[j] +
                          g.high[j] * weight.high[j] * x.high[j];
      });
    });
    Warp::AddAcross(squares, 1, lanes_per_head);
    if (call.backward) Warp::AddAcross(products, 1, lanes_per_head);
    for_each_head([&](int lane, Values head, Values /*saved*/) {
      const float inverse = 1 / sqrtf(squares[lane] / call.head_dim + call.eps);
      const float along_unit = products[lane] * inverse / call.head_dim;
      const auto finish = [&](float& x, float weight, const float& gradient,
                              float& grad_weight) {
        const float unit = x * inverse;
        if (call.backward) grad_weight += gradient * unit;
        x = call.backward ? (gradient * weight - unit * along_unit) * inverse
                          : unit * weight;
      };
      Halves &x = inputs[lane], &g = gradients[lane], &sum = grad_weights[lane];
      Halves weight = load_weight(lane);
      ForEachElement([&](int j) {
        finish(x.low[j], weight.low[j], g.low[j], sum.low[j]);
        finish(x.high[j], weight.high[j], g.high[j], sum.high[j]);
      });
      if (!call.backward) rotate(x, 1, lane);
      store(x, head, lane);
    });
  }
  if (!call.backward) return;

  // Lanes that hold the same elements of different heads add up their sums.
  ForEachElement([&](int j) {
    PerLane<Warp, float> low, high;
    Warp::ForEachLane([&](int lane) {
      low[lane] = grad_weights[lane].low[j];
      high[lane] = grad_weights[lane].high[j];
    });
    Warp::AddAcross(low, lanes_per_head, kWarpLanes);
    Warp::AddAcross(high, lanes_per_head, kWarpLanes);
    Warp::ForEachLane([&](int lane) {
      grad_weights[lane].low[j] = low[lane];
      grad_weights[lane].high[j] = high[lane];
    });
  });
  Warp::ForEachLane([&](int lane) {
    if (lane >= lanes_per_head) return;
    store(grad_weights[lane], {call.partial_sums + token * call.head_dim},
          lane);
  });
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_WARP_NORMS_H_
