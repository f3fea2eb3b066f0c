#include <ATen/Parallel.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "kernels/cpu/kernels.h"
#include "worker/device/device.h"
#include "worker/device/file_pager.h"

namespace traind {
namespace {

// Threads take pieces as they come free: cores differ in speed, and so does one
// whose other hardware thread is busy.
void OnTorchThreads(int64_t count, int64_t grain,
                    const kernels::cpu::RangeTask& task) {
  const int64_t threads =
      std::min<int64_t>(at::get_num_threads(), count / grain);
  if (threads < 2) return task(0, count);
  const int64_t piece = std::max(grain, count / (32 * threads));
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    for (int64_t begin; (begin = next.fetch_add(piece)) < count;) {
      task(begin, std::min(begin + piece, count));
    }
  });
}

class Cpu : public Device {
 public:
  c10::Device place() const override { return c10::kCPU; }

  std::string Describe() const override {
    const int threads = at::get_num_threads();
    return absl::StrCat("CPU, ", threads,
                        threads == 1 ? " thread, " : " threads, ",
                        kernels::cpu::InstructionSet(), " kernels");
  }

  bool SupportsBf16() const override { return true; }

  void Update(const kernels::UpdateCall& call) override {
    kernels::cpu::Update(call, OnTorchThreads);
  }

  void BlockSquares(const float* values, int64_t blocks, float* sums) override {
    kernels::cpu::BlockSquares(values, blocks, sums, OnTorchThreads);
  }

  void SumRuns(const kernels::SumRunsCall& call) override {
    kernels::cpu::SumRuns(call, OnTorchThreads);
  }

  void Dropout(const kernels::DropoutCall& call) override {
    kernels::cpu::Dropout(call, OnTorchThreads);
  }

  void Copy(const void* from, int64_t bytes, void* to) override {
    std::memcpy(to, from, bytes);
  }

  std::unique_ptr<Pager> OpenPager(const Path& folder) override {
    return MakeFilePager(folder);
  }

  int64_t PeakMemoryBytes() const override {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
  }
};

}  // namespace

std::unique_ptr<Device> OpenCpu(int threads) {
  at::set_num_threads(threads);
  return std::make_unique<Cpu>();
}

}  // namespace traind
