// Matrix products, with the forms that only CUDA has. Like cuBLAS, they add in
// fp32 and round once.
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <cmath>

#include "tests/fake_gpu/settings.h"
#include "tests/fake_gpu/tensors.h"
#include "tests/fake_gpu/trace.h"

namespace traind::fake_gpu {
namespace {

using at::Scalar;
using at::ScalarType;
using at::Tensor;

// A larger product gives NaNs. Only the measuring of the product rate has one,
// which a CPU would take minutes over.
constexpr double kMostMultiplications = 1e10;

// out = alpha * a * b + beta * addend
Tensor& Product(const Tensor& addend, const Tensor& a, const Tensor& b,
                ScalarType type, const Scalar& beta, const Scalar& alpha,
                Tensor& out) {
  const Tensor left = OnHost(a), right = OnHost(b);
  const ScalarType factors = a.scalar_type();
  TORCH_CHECK(a.dim() == b.dim() && a.size(-1) == b.size(-2), a.sizes(),
              " and ", b.sizes(), " cannot be multiplied");
  TORCH_CHECK(a.is_floating_point() && b.scalar_type() == factors,
              "the factors must have the same dtype");
  TORCH_CHECK(type == factors || (type == at::kFloat && a.itemsize() == 2),
              "out_dtype must be the factors' dtype, or fp32 for 16 bits");
  TORCH_CHECK(out.scalar_type() == type, "the output has the wrong dtype");
  std::vector<int64_t> sizes = a.sizes().vec();
  sizes.back() = b.size(-1);
  if (out.numel() == 0) out.resize_(sizes);
  TORCH_CHECK(out.sizes() == sizes, "a product resized its output");

  Record({"product",
          c10::toString(factors),
          {a.size(-2), a.size(-1), b.size(-1)}});
  if (1.0 * a.numel() * b.size(-1) > kMostMultiplications) {
    OnHost(out).fill_(NAN);
    return out;
  }
  const ScalarType sums = c10::promoteTypes(factors, at::kFloat);
  const Tensor result = left.to(sums).matmul(right.to(sums)).mul_(alpha);
  if (addend.defined()) {
    const Tensor host = OnHost(addend);
    // With a beta of 0 the addend is not read, so its NaNs do not spread.
    if (beta.toDouble() != 0) result.add_(host, beta);
  }
  OnHost(out).copy_(result);
  return out;
}

Tensor& MmDtypeOut(const Tensor& a, const Tensor& b, ScalarType type,
                   Tensor& out) {
  return Product({}, a, b, type, 0, 1, out);
}

Tensor MmDtype(const Tensor& a, const Tensor& b, ScalarType type) {
  Tensor out = at::empty({0}, a.options().dtype(type));
  return MmDtypeOut(a, b, type, out);
}

Tensor& MmOut(const Tensor& a, const Tensor& b, Tensor& out) {
  return MmDtypeOut(a, b, a.scalar_type(), out);
}

Tensor& AddmmDtypeOut(const Tensor& addend, const Tensor& a, const Tensor& b,
                      ScalarType type, const Scalar& beta, const Scalar& alpha,
                      Tensor& out) {
  TORCH_CHECK(
      addend.scalar_type() == a.scalar_type() ||
          (addend.scalar_type() == type && !ProcessSettings().old_addmm),
      "self and mat2 must have the same dtype, but got ", addend.scalar_type(),
      " and ", b.scalar_type());
  return Product(addend, a, b, type, beta, alpha, out);
}

Tensor AddmmDtype(const Tensor& addend, const Tensor& a, const Tensor& b,
                  ScalarType type, const Scalar& beta, const Scalar& alpha) {
  Tensor out = at::empty({0}, a.options().dtype(type));
  return AddmmDtypeOut(addend, a, b, type, beta, alpha, out);
}

Tensor& AddmmOut(const Tensor& addend, const Tensor& a, const Tensor& b,
                 const Scalar& beta, const Scalar& alpha, Tensor& out) {
  return AddmmDtypeOut(addend, a, b, a.scalar_type(), beta, alpha, out);
}

// LibTorch makes the other forms from these.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("mm.out", &MmOut);
  library.impl("bmm.out", &MmOut);
  library.impl("mm.dtype", &MmDtype);
  library.impl("mm.dtype_out", &MmDtypeOut);
  library.impl("addmm.out", &AddmmOut);
  library.impl("addmm.dtype", &AddmmDtype);
  library.impl("addmm.dtype_out", &AddmmDtypeOut);
}

}  // namespace
}  // namespace traind::fake_gpu
