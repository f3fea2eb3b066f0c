#ifndef KERNELS_MIRRORS_H_
#define KERNELS_MIRRORS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/dropout.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels {

// Holds device copies of a call's host arrays, so that the cases of
// conformance.h can run on a device that has memory of its own.
class Mirrors {
 public:
  // Returns device memory, which is freed with its last pointer.
  using Allocate = std::function<std::shared_ptr<void>(int64_t bytes)>;
  // Copies between the host and the device, in either direction, after the
  // device's earlier work.
  using Copy = std::function<void(const void* from, int64_t bytes, void* to)>;

  Mirrors(Allocate allocate, Copy copy)
      : allocate_(std::move(allocate)), copy_(std::move(copy)) {}

  // Copies an array to the device and returns the copy's address. Returns null
  // for an array that is null or empty.
  template <typename T>
  T* Add(T* host, int64_t count) {
    if (host == nullptr || count == 0) return nullptr;
    const int64_t bytes = count * sizeof(T);
    Mirror& mirror = mirrors_.emplace_back(Mirror{allocate_(bytes), bytes});
    if constexpr (!std::is_const_v<T>) mirror.host = host;
    copy_(host, bytes, mirror.device.get());
    return static_cast<T*>(mirror.device.get());
  }

  // Each of these copies all of a call's arrays, and returns a call that points
  // at the copies.
  UpdateCall Add(UpdateCall call);
  SumRunsCall Add(SumRunsCall call);
  DropoutCall Add(DropoutCall call);

  // Waits for the device, and copies back the arrays that are not const.
  void CopyBack() const;

 private:
  struct Mirror {
    std::shared_ptr<void> device;
    int64_t bytes;
    void* host = nullptr;
  };

  Allocate allocate_;
  Copy copy_;
  std::vector<Mirror> mirrors_;
};

}  // namespace traind::kernels

#endif  // KERNELS_MIRRORS_H_
