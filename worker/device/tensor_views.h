// Converts tensors to the views that the kernels take.
#ifndef WORKER_DEVICE_TENSOR_VIEWS_H_
#define WORKER_DEVICE_TENSOR_VIEWS_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/index_select.h>
#include "kernels/values.h"

namespace traind {

// These two return null for an undefined tensor.
inline kernels::Values ValuesOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.data_ptr(), tensor.scalar_type() == at::kBFloat16};
}

inline float* FloatsOf(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

// Takes a [tokens, heads, head_dim] tensor.
inline kernels::Heads HeadsOf(const at::Tensor& tensor) {
  return {ValuesOf(tensor), tensor.size(1), tensor.stride(0), tensor.stride(1)};
}

// Copies some rows of `table` into `selected`, which may have another type.
inline void SelectRows(const at::Tensor& table, const at::Tensor& rows,
                       at::Tensor selected) {
  if (table.scalar_type() == selected.scalar_type()) {
    at::index_select_out(selected, table, 0, rows);
  } else {
    selected.copy_(table.index_select(0, rows));
  }
}

}  // namespace traind

#endif  // WORKER_DEVICE_TENSOR_VIEWS_H_
