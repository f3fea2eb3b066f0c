#include <malloc.h>
#include <sys/resource.h>

#include <chrono>
#include <cstring>

#include "kernels/cpu/bf16_instructions.h"
#include "kernels/cpu/kernels.h"
#include "worker/device/device.h"
#include "worker/device/file_pager.h"
#include "worker/device/torch_threads.h"

namespace traind {
namespace {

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

// Has a CPU's memory and small kernels, but multiplies and attends as a GPU
// does.
class CpuLikeGpu : public Device {
 public:
  explicit CpuLikeGpu(int threads) {
    SetTorchThreads(threads);
    threads_ = TorchThreads();
  }

  c10::Device place() const override { return c10::kCPU; }

  std::string Describe() const override {
    const int threads = TorchThreads().count;
    return absl::StrCat(
        "CPU, ", threads, threads == 1 ? " thread, " : " threads, ",
        kernels::cpu::InstructionSet(), " kernels", DescribeBf16Instructions());
  }

  bool SupportsBf16() const override { return true; }

  void Update(const kernels::UpdateCall& call) override {
    kernels::cpu::Update(call, threads_.parallel_for);
  }

  void BlockSquares(const float* values, int64_t blocks, float* sums) override {
    kernels::cpu::BlockSquares(values, blocks, sums, threads_.parallel_for);
  }

  void SumRuns(const kernels::SumRunsCall& call) override {
    kernels::cpu::SumRuns(call, threads_.parallel_for);
  }

  void Dropout(const kernels::DropoutCall& call) override {
    kernels::cpu::Dropout(call, threads_.parallel_for);
  }

  void Run(const kernels::LayerCall& call) override {
    kernels::cpu::Run(call, threads_.parallel_for);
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

 protected:
  const kernels::cpu::Threads& threads() const { return threads_; }

 private:
  kernels::cpu::Threads threads_;
};

class Cpu : public CpuLikeGpu {
 public:
  using CpuLikeGpu::CpuLikeGpu;

  const DeviceTraits& traits() const override { return kCpuTraits; }

  at::Tensor PackWeight(at::ScalarType a_type, const at::Tensor& b) override {
    return CpuPackWeight(threads(), a_type, b);
  }

  void Attend(const Attention& attention) override {
    CpuAttend(threads(), attention);
  }

  void AttendBackward(const Attention& attention,
                      const AttentionGradients& gradients) override {
    CpuAttendBackward(threads(), attention, gradients);
  }

 private:
  void RunGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
               const GemmOptions& options) override {
    CpuGemm(threads(), a, b, c, options);
  }

  void RunFourBitGemm(const at::Tensor& a, const FourBitMatrix& b,
                      const at::Tensor& c,
                      const GemmOptions& options) override {
    CpuGemm(threads(), a, b, c, options);
  }
};

}  // namespace

std::unique_ptr<Device> OpenCpu(int threads) {
  return std::make_unique<Cpu>(threads);
}

std::unique_ptr<Device> OpenCpuLikeGpu(int threads) {
  return std::make_unique<CpuLikeGpu>(threads);
}

}  // namespace traind
