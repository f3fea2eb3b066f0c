// The fake as a Device. It turns a kernel's pointers into the host's, which
// refuses any that are not the GPU's, and hands the call to a CPU.
#include "worker/device/device.h"
#include "kernels/call_pointers.h"

#include <ATen/Parallel.h>

#include <cstring>
#include <variant>
#include <vector>

#include "tests/fake_gpu/memory.h"
#include "tests/fake_gpu/pager.h"
#include "tests/fake_gpu/runtime.h"
#include "tests/fake_gpu/settings.h"
#include "tests/fake_gpu/stream.h"
#include "tests/fake_gpu/trace.h"

namespace traind {
namespace fake_gpu {
namespace {

void Translate(auto& fields) {
  const auto translate = []<typename T>(T*& pointer) {
    pointer = static_cast<T*>(HostAddress(pointer));
  };
  kernels::ForEachPointer(translate, fields);
}

template <typename Call>
Call Translated(Call call) {
  Translate(call);
  return call;
}

class FakeTimeline : public Timeline {
 public:
  explicit FakeTimeline(Device& cpu) : cpu_(cpu.OpenTimeline()) {}

  void Mark() override {
    cpu_->Mark();
    last_mark_ = MarkStream();
  }

  std::vector<double> TakeIntervals() override {
    Record({"memory", "peak", {TakeRecentPeakBytes()}});
    WaitForStream("TakeIntervals", last_mark_);
    return cpu_->TakeIntervals();
  }

 private:
  std::unique_ptr<Timeline> cpu_;
  int64_t last_mark_ = 0;
};

class FakeGpu : public Device {
 public:
  explicit FakeGpu(int index) : place_(OpenRuntime(index)) {
    if (const char* folder = std::getenv(kTraceVariable))
      TraceToFolder(folder, index);
  }

  c10::Device place() const override { return place_; }
  std::string Describe() const override { return "a fake GPU"; }
  bool SupportsBf16() const override { return true; }

  void Update(const kernels::UpdateCall& call) override {
    if (ProcessSettings().hang == place_.index()) StallStream();
    kernels::UpdateCall own = Translated(call);
    std::vector<kernels::Segment> segments(own.segments,
                                           own.segments + own.count);
    for (kernels::Segment& segment : segments) Translate(segment);
    own.segments = segments.data();
    cpu_->Update(own);
  }

  void BlockSquares(const float* values, int64_t blocks, float* sums) override {
    Translate(values);
    Translate(sums);
    cpu_->BlockSquares(values, blocks, sums);
  }

  void SumRuns(const kernels::SumRunsCall& call) override {
    cpu_->SumRuns(Translated(call));
  }

  void Dropout(const kernels::DropoutCall& call) override {
    cpu_->Dropout(Translated(call));
  }

  void Run(const kernels::LayerCall& call) override {
    std::visit([&](const auto& one) { cpu_->Run(Translated(one)); }, call);
  }

  std::unique_ptr<Timeline> OpenTimeline() override {
    return std::make_unique<FakeTimeline>(*cpu_);
  }

  void Copy(const void* from, int64_t bytes, void* to) override {
    WaitForStream("Copy");
    if (bytes == 0) return;
    TORCH_CHECK(IsOnDevice(from) != IsOnDevice(to),
                "Device::Copy is between the device and the host");
    std::memcpy(IsOnDevice(to) ? HostAddress(to, bytes) : to,
                IsOnDevice(from) ? HostAddress(from, bytes) : from, bytes);
  }

  std::unique_ptr<Pager> OpenPager(const Path& /*folder*/) override {
    return MakePager();
  }

  // It keeps nothing, but cudaFree waits for the device.
  void ReleaseCachedMemory() override { WaitForStream("ReleaseCachedMemory"); }
  int64_t PeakMemoryBytes() const override { return PeakBytes(); }

 private:
  const c10::Device place_;
  const std::unique_ptr<Device> cpu_ = OpenCpu(at::get_num_threads());
};

}  // namespace
}  // namespace fake_gpu

absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int index, int /*sharers*/) {
  if (index < 0 || index >= fake_gpu::kGpus)
    return Failure("GPU ", index, " is unusable: there is no such device");
  return std::make_unique<fake_gpu::FakeGpu>(index);
}

}  // namespace traind
