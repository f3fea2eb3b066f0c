// Most CUDA kernels give one warp a block of 256 elements or a token. Their
// bodies are templates over a Warp type, so that tests can run the same code on
// the host, lane by lane.
//
// A Warp provides:
//   PerLane<T>         Holds a T for each lane, indexed by the lane's number.
//   ForEachLane(f)     Calls f(lane) on all 32 lanes, and waits for them.
//   Reduce(values, f)  Reduces a PerLane with f, halving the lanes each round.
//                      Every lane gets the result.
//   AddAcross(values, first, end)
//                      Gives each lane the sum over the lanes whose numbers
//                      differ from its own only in the bits from `first` up to
//                      `end`, which are powers of two.
//
// A Block type provides the first three for a whole thread block. Its
// ForEachLane does not wait, so lanes may share values only through Reduce, or
// through memory with these two:
//   Sync()             Waits until all lanes have come this far.
//   Shared<T>()        Returns the block's one T, in shared memory.
#ifndef KERNELS_CUDA_WARP_H_
#define KERNELS_CUDA_WARP_H_

#include <cmath>

#include "kernels/portable.h"

namespace traind::kernels::cuda {

inline constexpr int kWarpLanes = 32;

template <typename Warp, typename T>
using PerLane = typename Warp::template PerLane<T>;

struct Highest {
  template <typename T>
  TRAIND_PORTABLE T operator()(T a, T b) const {
    return Max(a, b);
  }
};

struct Least {
  template <typename T>
  TRAIND_PORTABLE T operator()(T a, T b) const {
    return Min(a, b);
  }
};

struct Sum {
  template <typename T>
  TRAIND_PORTABLE T operator()(T a, T b) const {
    return a + b;
  }
};

inline constexpr int kShareSize = kBlockSize / kWarpLanes;
inline constexpr int kRunLength = kShareSize / 2;

// Holds one lane's elements of a block. They are two runs of four, half a block
// apart, so that the warp's 16-byte loads are coalesced.
template <typename T>
struct Share {
  struct alignas(sizeof(T) * kRunLength) Run {
    T at[kRunLength];
  };

  TRAIND_PORTABLE T& operator[](int i) {
    return runs[i / kRunLength].at[i % kRunLength];
  }

  Run runs[2];
};

// Returns the index within the block of element `i` of a lane's Share.
TRAIND_PORTABLE int IndexOf(int lane, int i) {
  return (i / kRunLength * kWarpLanes + lane) * kRunLength + i % kRunLength;
}

template <typename T>
TRAIND_PORTABLE Share<T> LoadShare(const T* block, int lane) {
  const auto* runs = reinterpret_cast<const typename Share<T>::Run*>(block);
  return {{runs[lane], runs[kWarpLanes + lane]}};
}

template <typename T>
TRAIND_PORTABLE void StoreShare(const Share<T>& share, T* block, int lane) {
  auto* runs = reinterpret_cast<typename Share<T>::Run*>(block);
  runs[lane] = share.runs[0];
  runs[kWarpLanes + lane] = share.runs[1];
}

// Writes a block's sum of squares to `sum`, added in the reference's order.
template <typename Warp>
TRAIND_PORTABLE void StoreSumOfSquares(PerLane<Warp, Share<float>>& shares,
                                       float* sum) {
  float columns[kRunLength];
  TRAIND_UNROLL
  for (int i = 0; i < kRunLength; ++i) {
    PerLane<Warp, float> squares;
    Warp::ForEachLane([&](int lane) {
      const float low = shares[lane][i];
      const float high = shares[lane][kRunLength + i];
      squares[lane] = fmaf(high, high, low * low);
    });
    columns[i] = Warp::Reduce(squares, Sum());
  }
  Warp::ForEachLane([&](int lane) {
    if (lane == 0) *sum = (columns[0] + columns[2]) + (columns[1] + columns[3]);
  });
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_WARP_H_
