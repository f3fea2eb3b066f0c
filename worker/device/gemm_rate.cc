#include "worker/device/gemm_rate.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/linspace.h>

#include <algorithm>
#include <cmath>

#include "worker/device/torch_threads.h"

namespace traind {

double MeasureGemmRate(Device& device, at::ScalarType type) {
  const bool on_gpu = !device.place().is_cpu();
  const int64_t size =
      on_gpu ? 4096
             : kernels::RoundUp(768 * std::cbrt(TorchThreads().count), 192);
  // A GPU multiplies zeros faster than other values.
  const at::Tensor factor = at::linspace(0, 4e4, size * size, device.place())
                                .sin_()
                                .to(type)
                                .view({size, size});
  const at::Tensor result = at::empty({size, size}, factor.options());
  const std::unique_ptr<Timeline> timeline = device.OpenTimeline();
  timeline->Mark();
  for (int repeat = 0; repeat < (on_gpu ? 12 : 4); ++repeat) {
    device.Gemm(factor, factor.t(), result);
    timeline->Mark();
  }
  return 2.0 * size * size * size / std::ranges::min(timeline->TakeIntervals());
}

}  // namespace traind
