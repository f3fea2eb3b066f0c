// Defines the body of the CUDA optimizer kernel. One warp updates one block,
// and each lane keeps its elements in registers from the loads to the stores.
#ifndef KERNELS_CUDA_WARP_UPDATE_H_
#define KERNELS_CUDA_WARP_UPDATE_H_

#include <cstdint>

#include "kernels/cuda/warp.h"
#include "kernels/scalar.h"

namespace traind::kernels::cuda {

// Holds the optimizer states of one lane's elements.
struct ShareStates {
  float by_element[kShareSize][kMaxStates];
};

template <int kStates>
TRAIND_PORTABLE void LoadStates(const FloatBlock<kStates>& block, int lane,
                                ShareStates& states) {
  TRAIND_UNROLL
  for (int s = 0; s < kStates; ++s) {
    Share<float> values = LoadShare(block.values[s], lane);
    TRAIND_UNROLL
    for (int i = 0; i < kShareSize; ++i) states.by_element[i][s] = values[i];
  }
}

template <int kStates>
TRAIND_PORTABLE void StoreStates(const ShareStates& states,
                                 FloatBlock<kStates>& block, int lane) {
  TRAIND_UNROLL
  for (int s = 0; s < kStates; ++s) {
    Share<float> values;
    TRAIND_UNROLL
    for (int i = 0; i < kShareSize; ++i) values[i] = states.by_element[i][s];
    StoreShare(values, block.values[s], lane);
  }
}

template <typename Rule, int kStates>
TRAIND_PORTABLE void DecodeShare(const QuantizedBlock<kStates>& block, int lane,
                                 ShareStates& states) {
  constexpr StateLayout kLayout = Rule::Layout();
  Grid grids[kStates];
  Share<uint8_t> bytes[kStates];
  TRAIND_UNROLL
  for (int s = 0; s < kStates; ++s) {
    grids[s] = Grid::Of(kLayout.codecs[s], block.headers[s]);
    bytes[s] = LoadShare(block.codes[s], lane);
  }
  TRAIND_UNROLL
  for (int i = 0; i < kShareSize; ++i) {
    uint32_t codes[kStates];
    TRAIND_UNROLL
    for (int s = 0; s < kStates; ++s) {
      codes[s] = scalar::WidenCode(kLayout.codecs[s], bytes[s][i]);
    }
    scalar::DecodeStates<Rule>(grids, codes, states.by_element[i]);
  }
}

template <typename Warp, typename Rule, int kStates>
TRAIND_PORTABLE void EncodeBlock(PerLane<Warp, ShareStates>& states,
                                 uint32_t first_dither,
                                 QuantizedBlock<kStates>& block) {
  constexpr StateLayout kLayout = Rule::Layout();
  Extent<PerLane<Warp, uint32_t>> partial[kStates];
  Warp::ForEachLane([&](int lane) {
    Extent<uint32_t> own[kStates];
    TRAIND_UNROLL
    for (int s = 0; s < kStates; ++s) own[s] = scalar::EmptyExtent();
    TRAIND_UNROLL
    for (int i = 0; i < kShareSize; ++i) {
      scalar::TakeRoots<Rule>(states[lane].by_element[i]);
      scalar::ToStored<Rule>(states[lane].by_element[i], own);
    }
    TRAIND_UNROLL
    for (int s = 0; s < kStates; ++s) {
      partial[s].highest[lane] = own[s].highest;
      partial[s].least_key[lane] = own[s].least_key;
      partial[s].census[lane] = own[s].census;
    }
  });

  TRAIND_UNROLL
  for (int s = 0; s < kStates; ++s) {
    const Codec codec = kLayout.codecs[s];
    Extent<uint32_t> extent{Warp::Reduce(partial[s].highest, Highest())};
    if (codec == Codec::kRoot) {
      extent.least_key = Warp::Reduce(partial[s].least_key, Least());
    } else if (codec == Codec::kWideSigned) {
      extent.census = Warp::Reduce(partial[s].census, Sum());
    }
    const uint32_t header = MakeHeader(codec, extent);
    const Grid grid = Grid::Of(codec, header);
    Warp::ForEachLane([&](int lane) {
      Share<uint8_t> bytes;
      TRAIND_UNROLL
      for (int i = 0; i < kShareSize; ++i) {
        const uint32_t dither =
            first_dither + StateDither().At(IndexOf(lane, i), 0);
        const uint32_t code =
            scalar::Encode(codec, grid, states[lane].by_element[i][s],
                           scalar::DitherOfState(dither, s));
        bytes[i] = scalar::NarrowCode(codec, code);
      }
      StoreShare(bytes, block.codes[s], lane);
      if (lane == 0) block.headers[s] = header;
    });
  }
}

// Loads a lane's parameters as fp32. `start` is the index of the block's first
// element in the segment.
TRAIND_PORTABLE Share<float> LoadParameters(const Segment& segment,
                                            int64_t start, int lane) {
  if (segment.exact != nullptr) return LoadShare(segment.exact + start, lane);
  Share<uint16_t> rounded = LoadShare(segment.rounded + start, lane);
  Share<float> values;
  TRAIND_UNROLL
  for (int i = 0; i < kShareSize; ++i) values[i] = scalar::FromBf16(rounded[i]);
  return values;
}

TRAIND_PORTABLE void StoreParameters(Share<float> values,
                                     const Segment& segment, int64_t start,
                                     uint32_t step, int lane) {
  Share<uint16_t> rounded;
  if (segment.exact == nullptr) {
    TRAIND_UNROLL
    for (int i = 0; i < kShareSize; ++i) {
      const int64_t index = segment.offset + start + IndexOf(lane, i);
      rounded[i] =
          scalar::ToDitheredBf16(values[i], ParameterDither().At(index, step));
    }
  } else {
    StoreShare(values, segment.exact + start, lane);
    if (segment.rounded == nullptr) return;
    TRAIND_UNROLL
    for (int i = 0; i < kShareSize; ++i) {
      rounded[i] = scalar::ToNearestBf16(values[i]);
    }
  }
  StoreShare(rounded, segment.rounded + start, lane);
}

// Updates one block, whose `index` is counted across all segments. `Rule` and
// `kTrial` must match `call.step`.
template <typename Warp, typename Rule, bool kTrial>
TRAIND_PORTABLE void UpdateWarp(const UpdateCall& call, int64_t index) {
  constexpr int kStates = Rule::Layout().states;
  const Segment segment = FindSegment(call.segments, call.count, index);
  if (segment.step.skips()) return;
  const int64_t block = index - segment.blocks_before;
  const int64_t start = block * kBlockSize;

  PerLane<Warp, Share<float>> before, after;
  PerLane<Warp, ShareStates> states;
  Warp::ForEachLane([&](int lane) {
    Share<float> gradients = LoadShare(segment.gradients + start, lane);
    before[lane] = LoadParameters(segment, start, lane);
    if constexpr (kStates > 0) {
      if (segment.quantized) {
        DecodeShare<Rule>(QuantizedState<kStates>(segment, block), lane,
                          states[lane]);
      } else {
        LoadStates(FloatState<kStates>(segment, block), lane, states[lane]);
      }
    }
    TRAIND_UNROLL
    for (int i = 0; i < kShareSize; ++i) {
      after[lane][i] = scalar::UpdateElement<Rule>(
          call.step, segment.step, gradients[i], before[lane][i],
          states[lane].by_element[i]);
    }
    if (!kTrial) {
      StoreParameters(after[lane], segment, start, call.step.number, lane);
    }
  });

  if constexpr (kTrial) {
    StoreSumOfSquares<Warp>(before, segment.old_squares + block);
    StoreSumOfSquares<Warp>(after, segment.new_squares + block);
  } else if constexpr (kStates > 0) {
    if (segment.quantized) {
      EncodeBlock<Warp, Rule>(
          states, StateDither().At(segment.offset + start, call.step.number),
          QuantizedState<kStates>(segment, block));
    } else {
      Warp::ForEachLane([&](int lane) {
        StoreStates(states[lane], FloatState<kStates>(segment, block), lane);
      });
    }
  }
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_WARP_UPDATE_H_
