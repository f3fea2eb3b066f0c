// What this process may run on.
#ifndef COMMON_SYSTEM_HARDWARE_H_
#define COMMON_SYSTEM_HARDWARE_H_

#include <cstdint>
#include <optional>
#include <string>

namespace traind {

// Honours the affinity mask and a container's CPU quota.
int CountCores();

// Asks the driver, so CUDA_VISIBLE_DEVICES counts. A GPU that is present but
// unusable counts as one: a job must fail on it, not run on the CPU unnoticed.
int CountGpus();

// All of a GPU's memory; none if the driver does not tell.
std::optional<int64_t> GpuMemoryBytes(int index);

// The machine's memory, or a container's limit if that is less.
int64_t TotalMemoryBytes();

// What could be allocated now, within a container's limit.
int64_t AvailableMemoryBytes();

// Equal for processes that see the same files at the same paths.
std::string FileSystemId();

}  // namespace traind

#endif  // COMMON_SYSTEM_HARDWARE_H_
