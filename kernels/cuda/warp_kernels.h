// The bodies of the CUDA kernels: one warp a block, no shared memory. They are
// written over a Warp, so that tests run this source on the host, lane by lane.
//
// A Warp has:
//   PerLane<T>         a T for each lane, indexed by the lane's number
//   ForEachLane(f)     calls f(lane) on all 32 lanes; they have all finished
//                      when it returns
//   Reduce(values, f)  folds a PerLane by halves and gives every lane the
//   result
#ifndef KERNELS_CUDA_WARP_KERNELS_H_
#define KERNELS_CUDA_WARP_KERNELS_H_

#include <cstdint>

#include "kernels/adamw.h"
#include "kernels/dropout.h"

namespace traind::kernels::cuda {

inline constexpr int kWarpLanes = 32;

// A lane takes two runs of four elements, half a block apart, so that each
// 16-byte load of the warp covers consecutive addresses.
inline constexpr int kRunLength = 4;
inline constexpr int kRuns = kBlockSize / kWarpLanes / kRunLength;

TRAIND_PORTABLE int RunStart(int lane, int run) {
  return (run * kWarpLanes + lane) * kRunLength;
}

template <typename T>
struct alignas(sizeof(T) * kRunLength) Run {
  T at[kRunLength];
};

template <typename T>
TRAIND_PORTABLE Run<T> LoadRun(const T* source) {
  return *reinterpret_cast<const Run<T>*>(source);
}

template <typename T>
TRAIND_PORTABLE void StoreRun(const Run<T>& run, T* target) {
  *reinterpret_cast<Run<T>*>(target) = run;
}

template <typename Warp>
TRAIND_PORTABLE void UpdateFloatBlock(const AdamWStep& step, float decay,
                                      const float* gradients, float* parameters,
                                      FloatBlock& state) {
  Warp::ForEachLane([&](int lane) {
    TRAIND_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int start = RunStart(lane, run);
      const Run<float> gradient = LoadRun(gradients + start);
      Run<float> parameter = LoadRun(parameters + start);
      Run<float> first = LoadRun(state.first + start);
      Run<float> second = LoadRun(state.second + start);
      TRAIND_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        AdamWElement(step, decay, gradient.at[i], parameter.at[i], first.at[i],
                     second.at[i]);
      }
      StoreRun(parameter, parameters + start);
      StoreRun(first, state.first + start);
      StoreRun(second, state.second + start);
    }
  });
}

template <typename Warp>
TRAIND_PORTABLE void UpdateQuantizedBlock(const AdamWStep& step, float decay,
                                          const float* gradients,
                                          float* parameters, int64_t offset,
                                          QuantizedBlock& state) {
  struct Unrounded {
    float roots[kRuns][kRunLength];
    float ratios[kRuns][kRunLength];
  };
  typename Warp::template PerLane<Unrounded> held;
  typename Warp::template PerLane<uint32_t> highest, least_key;
  typename Warp::template PerLane<float> largest_ratio;

  const RootHeader old_header = state.root_header;
  const float old_scale = state.ratio_scale;
  Warp::ForEachLane([&](int lane) {
    highest[lane] = 0;
    least_key[lane] = UINT32_MAX;
    largest_ratio[lane] = 0;
    TRAIND_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int start = RunStart(lane, run);
      const Run<float> gradient = LoadRun(gradients + start);
      const Run<int8_t> ratio_code = LoadRun(state.ratios + start);
      const Run<uint8_t> root_code = LoadRun(state.roots + start);
      Run<float> parameter = LoadRun(parameters + start);
      TRAIND_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        const float old_root = DecodeRoot(root_code.at[i], old_header);
        float first = DecodeFirstMoment(ratio_code.at[i], old_scale, old_root);
        float second = old_root * old_root;
        const float root = AdamWElement(step, decay, gradient.at[i],
                                        parameter.at[i], first, second);
        const float ratio = first / (root + kRootFloor);
        held[lane].roots[run][i] = root;
        held[lane].ratios[run][i] = ratio;
        highest[lane] = Larger(highest[lane], BitsOf(root));
        least_key[lane] = Smaller(least_key[lane], RootMinimumKey(root));
        largest_ratio[lane] = Larger(largest_ratio[lane], fabsf(ratio));
      }
      StoreRun(parameter, parameters + start);
    }
  });

  const auto larger = [](auto a, auto b) { return Larger(a, b); };
  const auto smaller = [](auto a, auto b) { return Smaller(a, b); };
  const RootHeader header = MakeRootHeader(Warp::Reduce(highest, larger),
                                           Warp::Reduce(least_key, smaller));
  const float scale = MakeRatioScale(Warp::Reduce(largest_ratio, larger));
  Warp::ForEachLane([&](int lane) {
    TRAIND_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int start = RunStart(lane, run);
      Run<int8_t> ratio_code;
      Run<uint8_t> root_code;
      TRAIND_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        const uint32_t dither = Dither(offset + start + i, step.number);
        root_code.at[i] = EncodeRoot(held[lane].roots[run][i], header, dither);
        ratio_code.at[i] =
            EncodeRatio(held[lane].ratios[run][i], 1 / scale, dither);
      }
      StoreRun(ratio_code, state.ratios + start);
      StoreRun(root_code, state.roots + start);
    }
    if (lane == 0) {
      state.root_header = header;
      state.ratio_scale = scale;
    }
  });
}

// `index` counts blocks through all the segments.
template <typename Warp>
TRAIND_PORTABLE void AdamWWarp(const AdamWStep& step, const Segment* segments,
                               int count, int64_t index) {
  const Segment segment = FindSegment(segments, count, index);
  const int64_t block = index - segment.blocks_before;
  const int64_t start = block * kBlockSize;
  const float decay = segment.decays ? step.decay : 1;
  if (segment.quantized) {
    UpdateQuantizedBlock<Warp>(
        step, decay, segment.gradients + start, segment.parameters + start,
        segment.offset + start,
        static_cast<QuantizedBlock*>(segment.state)[block]);
  } else {
    UpdateFloatBlock<Warp>(step, decay, segment.gradients + start,
                           segment.parameters + start,
                           static_cast<FloatBlock*>(segment.state)[block]);
  }
}

template <typename Warp>
TRAIND_PORTABLE void BlockSquaresWarp(const float* values, int64_t block,
                                      float* sums) {
  typename Warp::template PerLane<float> column;
  Warp::ForEachLane([&](int lane) {
    column[lane] = 0;
    TRAIND_UNROLL
    for (int i = 0; i < kBlockSize; i += kWarpLanes) {
      const float value = values[block * kBlockSize + i + lane];
      column[lane] = fmaf(value, value, column[lane]);
    }
  });
  const float sum =
      Warp::Reduce(column, [](float a, float b) { return a + b; });
  Warp::ForEachLane([&](int lane) {
    if (lane == 0) sums[block] = sum;
  });
}

template <typename Warp>
TRAIND_PORTABLE void DropoutWarp(const DropoutCall& call, int64_t row) {
  const DropoutRowKey key = MakeRowKey(call, row);
  Warp::ForEachLane([&](int lane) {
    for (int64_t column = lane; column < call.width; column += kWarpLanes) {
      DropElement(call, key, row, column);
    }
  });
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_WARP_KERNELS_H_
