#include "worker/model/four_bit.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "worker/device/torch_threads.h"

namespace traind {

using kernels::FourBitBlock;
using kernels::kFourBitBlockSize;

at::Tensor QuantizeNf4(const at::Tensor& values) {
  // Only this many elements are widened to fp32 at a time.
  constexpr int64_t kSliceElements = 1 << 20;
  at::Tensor bytes = at::empty({FourBitBytes(values.numel())}, at::kByte);
  auto* blocks = static_cast<FourBitBlock*>(bytes.data_ptr());
  const at::Tensor wide = at::empty({std::min(
      kSliceElements, kernels::RoundUp(values.numel(), kFourBitBlockSize))});
  const float* first = wide.const_data_ptr<float>();
  for (const at::Tensor& slice : values.flatten().split(kSliceElements)) {
    wide.slice(0, 0, slice.numel()).copy_(slice);
    wide.slice(0, slice.numel()).zero_();
    const int64_t count = kernels::DivideUp(slice.numel(), kFourBitBlockSize);
    TorchThreads().parallel_for(
        count, /*grain=*/256, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i)
            blocks[i] = kernels::EncodeNf4(first + i * kFourBitBlockSize);
        });
    blocks += count;
  }
  return bytes;
}

at::Tensor Dequantize(const at::Tensor& blocks, kernels::QuantType type,
                      at::IntArrayRef shape) {
  at::Tensor values = at::empty(shape);
  kernels::cpu::Run(kernels::DequantizeCall{values.numel(),
                                            static_cast<const FourBitBlock*>(
                                                blocks.const_data_ptr()),
                                            kernels::LevelsOf(type),
                                            {values.data_ptr()}},
                    TorchThreads().parallel_for);
  return values;
}

}  // namespace traind
