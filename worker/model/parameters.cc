#include "worker/model/parameters.h"

#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <utility>

#include "kernels/portable.h"

namespace traind {
namespace {

// A bucket ends with the tensor that takes it to this size.
constexpr int64_t kBucketElements = 8 << 20;

int64_t Elements(const Parameter& parameter) {
  return c10::multiply_integers(parameter.shape);
}

int64_t PaddedElements(const Parameter& parameter) {
  return kernels::BlocksFor(Elements(parameter)) * kernels::kBlockSize;
}

}  // namespace

Parameter* Parameters::Declare(Parameter parameter) {
  return &parameters_.emplace_back(std::move(parameter));
}

void Parameters::Allocate(c10::Device device) {
  for (auto next = parameters_.begin(); next != parameters_.end();) {
    int64_t size = 0;
    auto end = next;
    while (end != parameters_.end() && size < kBucketElements) {
      size += PaddedElements(*end++);
    }
    const at::Tensor values = at::zeros({size}, device);
    const at::Tensor gradients = at::zeros({size}, device);
    gradients_.push_back(gradients);
    for (int64_t offset = 0; next != end; offset += PaddedElements(*next++)) {
      next->value = values.narrow(0, offset, Elements(*next)).view(next->shape);
      next->gradient =
          gradients.narrow(0, offset, Elements(*next)).view(next->shape);
    }
  }
}

int64_t Parameters::CountElements() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += Elements(parameter);
  return count;
}

}  // namespace traind
