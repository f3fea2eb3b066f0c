// Declares the two implementations of Device::Gemm.
#ifndef WORKER_DEVICE_GEMM_H_
#define WORKER_DEVICE_GEMM_H_

#include <ATen/core/Tensor.h>

#include "kernels/cpu/kernels.h"

namespace traind {

struct GemmOptions {
  // Adds the product to c instead of replacing it.
  bool accumulate = false;
  // Is added to every row. It excludes `accumulate`.
  at::Tensor bias;
  // Multiplies the product.
  double alpha = 1;
  // Is what Device::PackWeight made of b, if anything.
  at::Tensor packed_b;
};

// Is a right factor in 4 bits. It is rounded to the type of the left one.
struct FourBitMatrix {
  // These two work as those of a tensor.
  FourBitMatrix t() const { return {blocks, type, rows, columns, !transposed}; }
  int64_t size(int dim) const {
    return (dim == 0) != transposed ? rows : columns;
  }

  const kernels::FourBitBlock* data() const {
    return static_cast<const kernels::FourBitBlock*>(blocks.const_data_ptr());
  }

  // Holds the bytes of the blocks of a [rows, columns] matrix.
  at::Tensor blocks;
  kernels::QuantType type;
  int64_t rows, columns;
  bool transposed = false;
};

// These run the kernels of kernels/cpu.
void CpuGemm(const kernels::cpu::Threads& threads, const at::Tensor& a,
             const FourBitMatrix& b, const at::Tensor& c,
             const GemmOptions& options);
void CpuGemm(const kernels::cpu::Threads& threads, const at::Tensor& a,
             const at::Tensor& b, const at::Tensor& c,
             const GemmOptions& options);
at::Tensor CpuPackWeight(const kernels::cpu::Threads& threads,
                         at::ScalarType a_type, const at::Tensor& b);

// Multiplies with LibTorch's operators, which call cuBLAS on a GPU.
class TorchGemm {
 public:
  // Finds out how this LibTorch adds a product of bf16 matrices to an fp32 one
  // on a GPU. It waits for the device.
  void Prepare(c10::Device device);

  void Run(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
           const GemmOptions& options) const;

 private:
  void RunIntoFp32(const at::Tensor& a, const at::Tensor& b, at::Tensor c,
                   const GemmOptions& options) const;

  // Some versions of LibTorch refuse an fp32 addend beside bf16 factors.
  bool addmm_takes_fp32_addend_ = true;
};

}  // namespace traind

#endif  // WORKER_DEVICE_GEMM_H_
