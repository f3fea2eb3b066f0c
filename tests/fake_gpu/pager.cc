#include "tests/fake_gpu/pager.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "tests/fake_gpu/memory.h"
#include "tests/fake_gpu/settings.h"
#include "tests/fake_gpu/trace.h"

namespace traind::fake_gpu {
namespace {

class LatePager : public Pager {
 public:
  ~LatePager() override {
    for (int lane = 0; lane < kLanes; ++lane) Drain(lane);
    Free(unified_);
  }

  // Small, so that a tiny model has many.
  int64_t chunk_bytes() const override { return 16 << 10; }

  int64_t EvictableRoom() const override {
    return std::max<int64_t>(0, ProcessSettings().capacity - AllocatedBytes());
  }

  absl::StatusOr<char*> AllocateEvictable(int64_t bytes) override {
    if (bytes > EvictableRoom())
      return Failure("more unified memory than is free would hang the GPU");
    unified_ = Allocate(Memory::kUnified, bytes);
    std::memset(HostAddress(unified_), 0, bytes);
    return static_cast<char*>(unified_);
  }

  absl::Status AllocateOutside(int64_t bytes) override {
    outside_.resize(bytes);
    return absl::OkStatus();
  }

  void Prefetch(int /*lane*/, char* evictable, int64_t bytes) override {
    Record({"transfer", "prefetch", {bytes}});
    HostAddress(evictable, bytes);
  }

  void Load(int lane, int64_t offset, int64_t bytes, char* buffer) override {
    Record({"transfer", "load", {bytes}});
    // The lane may yet have to store what the buffer holds.
    Drain(lane);
    Poison(HostAddress(buffer, bytes), bytes);
    lanes_[lane].emplace_back([buffer, bytes, from = Outside(offset, bytes)] {
      std::memcpy(HostAddress(buffer, bytes), from, bytes);
    });
  }

  void Store(int lane, int64_t offset, int64_t bytes,
             const char* buffer) override {
    Record({"transfer", "store", {bytes}});
    lanes_[lane].emplace_back([buffer, bytes, to = Outside(offset, bytes)] {
      std::memcpy(to, HostAddress(buffer, bytes), bytes);
    });
  }

  absl::Status Await(int lane) override {
    Drain(lane);
    return absl::OkStatus();
  }

 private:
  // It throws unless all the bytes are there.
  char* Outside(int64_t offset, int64_t bytes) {
    return &outside_.at(offset + bytes - 1) - (bytes - 1);
  }

  void Drain(int lane) {
    for (const auto& transfer : std::exchange(lanes_[lane], {})) transfer();
  }

  void* unified_ = nullptr;
  std::vector<char> outside_;
  std::array<std::vector<std::function<void()>>, kLanes> lanes_;
};

}  // namespace

std::unique_ptr<Pager> MakePager() { return std::make_unique<LatePager>(); }

}  // namespace traind::fake_gpu
