#include "common/system/hardware.h"

#include <dlfcn.h>
#include <sched.h>

#include <unistd.h>
#include <algorithm>
#include <cstdint>
#include <fstream>

#include "common/fs/file.h"

namespace traind {
namespace {

// A CUresult, or -1 if there is no driver.
template <typename... Arguments>
int CallDriver(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) return -1;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

int CountCores() {
  cpu_set_t set;
  int64_t cores =
      sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period &&
      period > 0) {
    cores = std::clamp<int64_t>(quota / period, 1, cores);
  }
  return cores;
}

int CountGpus() {
  constexpr int kNoDevice = 100;  // CUDA_ERROR_NO_DEVICE
  const int result = CallDriver("cuInit", 0U);
  if (result == kNoDevice) return 0;
  int count = 0;
  if (result == 0 && CallDriver("cuDeviceGetCount", &count) == 0) return count;
  return Exists("/dev/nvidiactl") ? 1 : 0;
}

std::optional<int64_t> GpuMemoryBytes(int index) {
  int device = 0;
  size_t bytes = 0;
  if (CallDriver("cuInit", 0U) != 0 ||
      CallDriver("cuDeviceGet", &device, index) != 0 ||
      CallDriver("cuDeviceTotalMem_v2", &bytes, device) != 0) {
    return std::nullopt;
  }
  return bytes;
}

int64_t TotalMemoryBytes() {
  int64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* file : {"/sys/fs/cgroup/memory.max",
                           "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(file) >> limit)
      total = std::min(total, limit);
  }
  return total;
}

int64_t AvailableMemoryBytes() {
  int64_t available = 0;
  std::ifstream info("/proc/meminfo");
  for (std::string word; info >> word && word != "MemAvailable:";) {
  }
  info >> available;
  available *= 1024;
  int64_t limit = 0;
  int64_t used = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    std::ifstream stat("/sys/fs/cgroup/memory.stat");
    for (std::string word; stat >> word && word != "anon";) {
    }
    stat >> used;
    available = std::min(available, limit - used);
  } else if (std::ifstream("/sys/fs/cgroup/memory/memory.limit_in_bytes") >>
                 limit &&
             std::ifstream("/sys/fs/cgroup/memory/memory.usage_in_bytes") >>
                 used) {
    available = std::min(available, limit - used);
  }
  return available;
}

std::string FileSystemId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return boot +
         std::filesystem::read_symlink("/proc/self/ns/mnt", ignored).string();
}

}  // namespace traind
