// Describes the hardware that this process may use.
#ifndef COMMON_SYSTEM_HARDWARE_H_
#define COMMON_SYSTEM_HARDWARE_H_

#include <cstdint>
#include <optional>
#include <string>

namespace traind {

// Counts the usable cores, within the affinity mask and a container's CPU
// quota.
int CountCores();

// Counts the GPUs. It asks the driver, so CUDA_VISIBLE_DEVICES applies. If a
// GPU is present but unusable, it returns 1, so that a job fails instead of
// running on the CPU unnoticed.
int CountGpus();

// Returns the total memory of a GPU, or nothing if the driver does not tell.
std::optional<int64_t> GpuMemoryBytes(int index);

// Returns the machine's memory, or a container's limit if that is less.
int64_t TotalMemoryBytes();

// Returns how much memory could be allocated now, within a container's limit.
int64_t AvailableMemoryBytes();

// Returns a text that is equal for processes that see the same files at the
// same paths.
std::string FileSystemId();

}  // namespace traind

#endif  // COMMON_SYSTEM_HARDWARE_H_
