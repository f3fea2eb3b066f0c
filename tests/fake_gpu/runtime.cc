#include "tests/fake_gpu/runtime.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "tests/fake_gpu/memory.h"
#include "tests/fake_gpu/settings.h"
#include "tests/fake_gpu/stream.h"

namespace traind::fake_gpu {
namespace {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

std::atomic<c10::DeviceIndex> opened = 0;
// As with CUDA, a new thread starts on GPU 0.
thread_local c10::DeviceIndex current = 0;

c10::Storage Borrow(const void* address, size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes,
          c10::DataPtr(HostAddress(address, bytes), c10::kCPU)};
}

// Its tensors share one storage on the host too, so that LibTorch still sees
// which of them overlap.
struct Allocation {
  static void Delete(void* context) {
    auto* allocation = static_cast<Allocation*>(context);
    Free(allocation->address);
    delete allocation;
  }

  void* address;
  c10::Storage host;
};

struct DeviceAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK(current == opened, "memory was asked of GPU ", +current,
                " by a process that uses GPU ", +opened.load());
    void* address = Allocate(Memory::kDevice, bytes);
    return {address, new Allocation{address, Borrow(address, bytes)},
            &Allocation::Delete, c10::Device(kType, current)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(HostAddress(to, bytes), HostAddress(from, bytes), bytes);
  }
};

struct PinnedAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* address = Allocate(Memory::kPinned, bytes);
    return {address, address, &Free, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

// An event is a mark of the stream.
struct Guard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kGpus; }
  c10::Device getDevice() const override { return {kType, current}; }
  void setDevice(c10::Device device) const override {
    current = device.index();
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kType, std::exchange(current, device.index())};
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream;
  }
  void synchronizeStream(const c10::Stream& /*stream*/) const override {
    WaitForStream("stream");
  }

  void record(void** event, const c10::Stream& /*stream*/,
              const c10::DeviceIndex /*index*/,
              const c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new int64_t;
    *static_cast<int64_t*>(*event) = MarkStream();
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || HasReached(*static_cast<int64_t*>(event));
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) WaitForStream("event", *static_cast<int64_t*>(event));
  }
  void destroyEvent(void* event,
                    const c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<int64_t*>(event);
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return index == opened;
  }
  c10::Device getDeviceFromPtr(void* address) const override {
    HostAddress(address);
    return {kType, opened};
  }
  bool isPinnedPtr(const void* address) const override {
    return IsPinned(address);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned; }
  const at::Generator& getDefaultGenerator(
      c10::DeviceIndex /*index*/) const override {
    return generator;
  }

  mutable PinnedAllocator pinned;
  at::Generator generator = at::detail::createCPUGenerator();
};

}  // namespace

c10::Device OpenRuntime(int index) {
  static std::once_flag once;
  std::call_once(once, [] {
    c10::register_privateuse1_backend("fake");
    c10::impl::DeviceGuardImplRegistrar guard(kType, new Guard);
    c10::SetAllocator(kType, new DeviceAllocator);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    at::globalContext().lazyInitDevice(kType);
  });
  opened = current = index;
  return {kType, current};
}

c10::Storage OnHost(const c10::Storage& storage) {
  const auto* allocation =
      storage.data_ptr().cast_context<Allocation>(&Allocation::Delete);
  // A tensor from from_blob has none.
  return allocation != nullptr ? allocation->host
                               : Borrow(storage.data(), storage.nbytes());
}

}  // namespace traind::fake_gpu
