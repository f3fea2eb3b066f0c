#include <ATen/Parallel.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "kernels/cpu/bf16_instructions.h"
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

std::string DescribeBf16Instructions() {
  const kernels::cpu::Bf16Instructions chosen =
      kernels::cpu::ChosenBf16Instructions();
  if (chosen == kernels::cpu::Bf16Instructions::kNone) return "";
  return absl::StrCat(", bf16 on ", ProcessorHas(chosen) ? "" : "emulated ",
                      NameOf(chosen));
}

class CpuTimeline : public Timeline {
 public:
  void Mark() override { marks_.push_back(std::chrono::steady_clock::now()); }

  std::vector<double> TakeIntervals() override {
    std::vector<double> intervals;
    for (size_t i = 1; i < marks_.size(); ++i) {
      intervals.push_back(
          std::chrono::duration<double>(marks_[i] - marks_[i - 1]).count());
    }
    marks_.clear();
    return intervals;
  }

 private:
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

class Cpu : public Device {
 public:
  Cpu(int threads, bool like_gpu)
      : threads_{threads, OnTorchThreads}, like_gpu_(like_gpu) {
    at::set_num_threads(threads);
  }

  c10::Device place() const override { return c10::kCPU; }

  std::string Describe() const override {
    const int threads = at::get_num_threads();
    return absl::StrCat(
        "CPU, ", threads, threads == 1 ? " thread, " : " threads, ",
        kernels::cpu::InstructionSet(), " kernels", DescribeBf16Instructions());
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

  void Run(const kernels::LayerCall& call) override {
    kernels::cpu::Run(call, OnTorchThreads);
  }

  const kernels::cpu::Threads* host_threads() const override {
    return like_gpu_ ? nullptr : &threads_;
  }

  std::unique_ptr<Timeline> OpenTimeline() override {
    return std::make_unique<CpuTimeline>();
  }

  void Copy(const void* from, int64_t bytes, void* to) override {
    std::memcpy(to, from, bytes);
  }

  std::unique_ptr<Pager> OpenPager(const Path& folder) override {
    return MakeFilePager(folder);
  }

  void ReleaseCachedMemory() override { malloc_trim(0); }

  int64_t PeakMemoryBytes() const override {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
  }

 private:
  kernels::cpu::Threads threads_;
  bool like_gpu_;
};

}  // namespace

std::unique_ptr<Device> OpenCpu(int threads) {
  return std::make_unique<Cpu>(threads, /*like_gpu=*/false);
}

std::unique_ptr<Device> OpenCpuLikeGpu(int threads) {
  return std::make_unique<Cpu>(threads, /*like_gpu=*/true);
}

}  // namespace traind
