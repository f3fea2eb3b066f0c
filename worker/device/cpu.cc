#include <ATen/Parallel.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>

#include "common/text.h"
#include "kernels/cpu/kernels.h"
#include "worker/device/device.h"

namespace traind {
namespace {

void OnTorchThreads(int64_t count, int64_t grain,
                    const kernels::cpu::RangeTask& task) {
  at::parallel_for(0, count, grain, task);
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

  void AdamW(const kernels::AdamWStep& step,
             std::span<const kernels::Segment> segments) override {
    kernels::cpu::AdamW(step, segments, OnTorchThreads);
  }

  void BlockSquares(const float* values, int64_t blocks, float* sums) override {
    kernels::cpu::BlockSquares(values, blocks, sums, OnTorchThreads);
  }

  void Dropout(const kernels::DropoutCall& call) override {
    kernels::cpu::Dropout(call, OnTorchThreads);
  }

  absl::StatusOr<std::shared_ptr<void>> AllocatePaged(
      int64_t bytes, const Path& folder) override {
    const Path path = folder / absl::StrCat(".optimizer-", getpid());
    ASSIGN_OR_RETURN(const File file,
                     File::Open(path, O_RDWR | O_CREAT | O_TRUNC, 0600));
    unlink(path.c_str());
    // In full and now: a full disk met through the mapping would be a SIGBUS.
    errno = posix_fallocate(file.descriptor(), 0, bytes);
    void* memory = errno != 0 ? MAP_FAILED
                              : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                     MAP_SHARED, file.descriptor(), 0);
    if (memory == MAP_FAILED) {
      const absl::Status error = FileError(folder);
      return Annotate(error, absl::StrCat("cannot page ", FormatBytes(bytes),
                                          " of optimizer state"));
    }
    return std::shared_ptr<void>(
        memory, [bytes](void* start) { munmap(start, bytes); });
  }

  void Prefetch(void* memory, int64_t bytes) override {
    madvise(memory, bytes, MADV_WILLNEED);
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
