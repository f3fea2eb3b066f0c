// Runs on CUDA the kernels whose source the CPU shares. Their vector type is a
// Pack here, so that each lane loads and stores 16 bytes at a time.
#ifndef KERNELS_CUDA_SHARED_KERNELS_H_
#define KERNELS_CUDA_SHARED_KERNELS_H_

#include <cmath>
#include <cstdint>

#include "kernels/cuda/block_team.h"
#include "kernels/cuda/packs.h"
#include "kernels/cuda/warp_layers.h"
#include "kernels/layers.h"

namespace traind::kernels::cuda {
namespace packed {

using Real = Pack;
inline constexpr int kLanes = kPackSize;

// Returns the pack whose element j is element(j).
template <typename Element>
TRAIND_PORTABLE Real Make(Element element) {
  Real result;
  ForEachElement([&](int j) { result[j] = element(j); });
  return result;
}

TRAIND_PORTABLE Real operator+(Real a, Real b) {
  return Make([&](int j) { return a[j] + b[j]; });
}
TRAIND_PORTABLE Real operator-(Real a, Real b) {
  return Make([&](int j) { return a[j] - b[j]; });
}
TRAIND_PORTABLE Real operator*(Real a, Real b) {
  return Make([&](int j) { return a[j] * b[j]; });
}
TRAIND_PORTABLE Real operator/(Real a, Real b) {
  return Make([&](int j) { return a[j] / b[j]; });
}
TRAIND_PORTABLE Real Splat(float value) {
  return Make([&](int /*j*/) { return value; });
}
TRAIND_PORTABLE Real Iota(int first) {
  return Make([&](int j) { return static_cast<float>(first + j); });
}
TRAIND_PORTABLE Real Abs(Real x) {
  return Make([&](int j) { return fabsf(x[j]); });
}
TRAIND_PORTABLE Real Exp(Real x) {
  return Make([&](int j) { return expf(x[j]); });
}
TRAIND_PORTABLE Real Min(Real a, Real b) {
  return Make([&](int j) { return kernels::Min(a[j], b[j]); });
}
TRAIND_PORTABLE Real PositiveOrZero(Real test, Real value) {
  return Make([&](int j) { return test[j] <= 0 ? 0.0f : value[j]; });
}
TRAIND_PORTABLE float SumOfLanes(Real x) {
  float sum = 0;
  ForEachElement([&](int j) { sum += x[j]; });
  return sum;
}
TRAIND_PORTABLE Real Load(Values row, int64_t i, int64_t end) {
  return LoadPack(row, i, end);
}
TRAIND_PORTABLE void Store(Real value, Values row, int64_t i, int64_t end) {
  StorePack(value, row, i, end);
}

#include "kernels/activation-inl.h"
#include "kernels/convolution-inl.h"
#include "kernels/delta_rule-inl.h"
#include "kernels/noise-inl.h"
#include "kernels/softcap-inl.h"
#include "kernels/sum_rows-inl.h"
// These need the soft cap.
#include "kernels/cached_attention-inl.h"
#include "kernels/divergence-inl.h"

}  // namespace packed

template <typename Warp>
struct WarpTeam {
  template <typename Task>
  TRAIND_PORTABLE static void ForEachVector(int64_t width, Task task) {
    ForEachPack<Warp>(width, [&](int /*lane*/, int64_t i) { task(i); });
  }

  template <typename Task>
  TRAIND_PORTABLE static void ForEach(int64_t count, Task task) {
    Warp::ForEachLane([&](int lane) {
      for (int64_t n = lane; n < count; n += kWarpLanes) task(n);
    });
  }

  template <typename Row>
  TRAIND_PORTABLE static float SumOf(int64_t width, Row row) {
    return FoldRow(width, row, 0, Sum());
  }

  template <typename Row>
  TRAIND_PORTABLE static float HighestOf(int64_t width, Row row) {
    return FoldRow(width, row, -INFINITY, Highest());
  }

 private:
  template <typename Row, typename Fold>
  TRAIND_PORTABLE static float FoldRow(int64_t width, Row row, float start,
                                       Fold fold) {
    PerLane<Warp, float> results;
    Warp::ForEachLane([&](int lane) { results[lane] = start; });
    ForEachPack<Warp>(width, [&](int lane, int64_t i) {
      Pack x = row(i);
      ForEachElement([&](int j) {
        if (i + j < width) results[lane] = fold(results[lane], x[j]);
      });
    });
    return Warp::Reduce(results, fold);
  }
};

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const ConvolutionCall& call, int64_t task) {
  packed::RunTask<WarpTeam<Warp>>(call, task);
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const SumRowsCall& call, int64_t token) {
  packed::RunTask<WarpTeam<Warp>>(call, token);
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const DivergenceCall& call, int64_t token) {
  packed::RunTask<WarpTeam<Warp>>(call, token);
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const NoiseCall& call, int64_t token) {
  packed::RunTask<WarpTeam<Warp>>(call, token);
}

template <typename Warp>
TRAIND_PORTABLE void RunWarp(const CachedAttentionCall& call, int64_t task) {
  packed::RunTask<WarpTeam<Warp>>(call, task);
}

inline int64_t BlocksFor(const DeltaRuleCall& call) {
  return Min(call.workers, TasksOf(call));
}

// A thread block is one of the call's workers.
template <typename Block>
TRAIND_PORTABLE void RunWorker(const DeltaRuleCall& call, int64_t worker) {
  float* scratch = call.scratch + worker * DeltaRuleCall::ScratchOf(
                                               call.key_dim, call.value_dim);
  for (int64_t task = worker; task < TasksOf(call); task += call.workers)
    packed::RunDeltaRule<BlockTeam<Block>>(call, task, scratch);
}

}  // namespace traind::kernels::cuda

#endif  // KERNELS_CUDA_SHARED_KERNELS_H_
