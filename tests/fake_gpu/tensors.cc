// ATen's operators on the fake. Those that make, view or copy tensors are here,
// and the rest run the CPU's kernels on the same bytes.
#include "tests/fake_gpu/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <cmath>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "tests/fake_gpu/memory.h"
#include "tests/fake_gpu/runtime.h"
#include "tests/fake_gpu/stream.h"

namespace traind::fake_gpu {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

c10::Allocator* DeviceAllocator() {
  return c10::GetAllocator(c10::DeviceType::PrivateUse1);
}

at::Tensor Empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout> /*layout*/,
                 std::optional<at::Device> device, std::optional<bool> pinned,
                 std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, DeviceAllocator(), kKeys,
                                   c10::dtype_or_default(type), format);
}

at::Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides,
                        std::optional<at::ScalarType> type,
                        std::optional<at::Layout> /*layout*/,
                        std::optional<at::Device> device,
                        std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, DeviceAllocator(),
                                           kKeys, c10::dtype_or_default(type));
}

// LibTorch's schema fixes this signature.
// NOLINTBEGIN(bugprone-return-const-ref-from-parameter)
const at::Tensor& Resize(const at::Tensor& tensor, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() == sizes) return tensor;
  const c10::Storage& storage = tensor.storage();
  const size_t bytes = at::detail::computeStorageNbytesContiguous(
      sizes, tensor.itemsize(), tensor.storage_offset());
  if (bytes > storage.nbytes()) {
    const c10::DeviceGuard guard(tensor.device());
    c10::DataPtr larger = DeviceAllocator()->allocate(bytes);
    if (storage.nbytes() > 0)
      DeviceAllocator()->copy_data(larger.get(), storage.data(),
                                   storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

bool SameBytes(const at::Tensor& a, const at::Tensor& b) {
  return std::memcmp(a.contiguous().const_data_ptr(),
                     b.contiguous().const_data_ptr(), a.nbytes()) == 0;
}

// The host goes on only if its side is pinned, and must then leave that alone
// until it has waited.
at::Tensor Copy(const at::Tensor& from, const at::Tensor& to,
                bool non_blocking) {
  if (to.numel() == 0) return to;
  if (!from.is_cpu() && !to.is_cpu()) {
    OnHost(to).copy_(OnHost(from));
    return to;
  }
  const at::Tensor& host = from.is_cpu() ? from : to;
  const bool queued = non_blocking && IsPinned(host.const_data_ptr());
  if (!queued) WaitForStream(from.is_cpu() ? "from_host" : "to_host");
  if (from.is_cpu()) {
    OnHost(to).copy_(from);
    if (!queued) return to;
    WhenAwaited([from, sent = from.clone()] {
      TORCH_CHECK(SameBytes(from, sent),
                  "the host changed pinned memory while it was being copied");
    });
  } else if (queued) {
    WhenAwaited([to, values = OnHost(from).clone()] { to.copy_(values); });
    to.fill_(to.is_floating_point() ? at::Scalar(NAN) : at::Scalar(-1));
  } else {
    to.copy_(OnHost(from));
  }
  return to;
}

// One call of an operator, moved to the CPU and back.
class CpuCall {
 public:
  explicit CpuCall(const c10::OperatorHandle& op) : op_(op) {}

  void Run(torch::jit::Stack& stack) {
    const c10::FunctionSchema& schema = op_.schema();
    for (const c10::Argument& result : schema.returns()) {
      TORCH_CHECK(
          result.alias_info() == nullptr || result.alias_info()->isWrite(),
          "the fake GPU lacks the view ", schema.name());
    }
    size_t next = stack.size() - schema.arguments().size();
    for (const c10::Argument& argument : schema.arguments()) {
      written_ =
          argument.alias_info() != nullptr && argument.alias_info()->isWrite();
      Change(stack[next++], &CpuCall::ToHost);
    }
    // The host needs the result, or at least its size.
    if (op_.hasTag(at::Tag::data_dependent_output) ||
        op_.hasTag(at::Tag::dynamic_output_shape)) {
      WaitForStream(schema.name() == "aten::_local_scalar_dense"
                        ? "item"
                        : schema.name());
    }
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    for (const auto& [tensor, host] : arguments_) {
      if (tensor.sizes() == host.sizes()) continue;
      TORCH_CHECK(tensor.numel() == 0, schema.name(), " resized its output");
      OnHost(tensor.resize_(host.sizes())).copy_(host);
    }
    for (next = stack.size() - schema.returns().size(); next < stack.size();)
      Change(stack[next++], &CpuCall::ToDevice);
  }

 private:
  void Change(c10::IValue& value,
              at::Tensor (CpuCall::*change)(const at::Tensor&)) {
    if (value.isTensor() && value.toTensor().defined()) {
      value = (this->*change)(value.toTensor());
    } else if (value.isDevice()) {
      device_ = value.toDevice();
      value = c10::Device(c10::kCPU);
    } else if (value.isList()) {
      c10::impl::GenericList list(value.toList().elementType());
      for (c10::IValue element : value.toListRef()) {
        Change(element, change);
        list.push_back(std::move(element));
      }
      value = list;
    }
  }

  // CUDA's kernels that work element by element take a number from the host.
  bool IsNumber(const at::Tensor& tensor) const {
    return tensor.is_cpu() && tensor.dim() == 0 && !written_ &&
           (tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
            op_.hasTag(at::Tag::pointwise) ||
            op_.schema().name().ends_with("fill_"));
  }

  at::Tensor ToHost(const at::Tensor& tensor) {
    if (IsNumber(tensor)) return tensor;
    for (const auto& [known, host] : arguments_) {
      if (known.is_same(tensor)) return host;
    }
    device_ = tensor.device();
    return arguments_.emplace_back(tensor, OnHost(tensor)).second;
  }

  at::Tensor ToDevice(const at::Tensor& result) {
    for (const auto& [tensor, host] : arguments_) {
      if (host.is_same(result)) return tensor;
    }
    at::Tensor tensor =
        at::empty_like(result, result.options().device(device_));
    OnHost(tensor).copy_(result);
    return tensor;
  }

  const c10::OperatorHandle& op_;
  // Whether the operator writes to the argument at hand.
  bool written_ = false;
  std::optional<c10::Device> device_;
  std::vector<std::pair<at::Tensor, at::Tensor>> arguments_;
};

void RunOnCpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  CpuCall(op).Run(*stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", &Empty);
  library.impl("empty_strided", &EmptyStrided);
  library.impl("resize_", &Resize);
  library.impl("_copy_from", &Copy);
  library.impl("as_strided", &at::native::as_strided_tensorimpl);
  library.impl("view", &at::native::view);
  library.impl("_reshape_alias", &at::native::_reshape_alias);
  library.impl("unfold", &at::native::unfold);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&RunOnCpu>());
}

}  // namespace

at::Tensor OnHost(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_privateuseone(),
              "Expected all tensors to be on the same device, but one is on ",
              tensor.device(), " and another on the GPU");
  // An operator may resize this one.
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.dtype());
  at::Tensor host = at::detail::make_tensor<c10::TensorImpl>(
      OnHost(tensor.storage()), c10::DispatchKeySet(c10::DispatchKey::CPU),
      tensor.dtype());
  host.unsafeGetTensorImpl()->set_sizes_and_strides(
      tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return host;
}

}  // namespace traind::fake_gpu
