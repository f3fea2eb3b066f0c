#ifndef WORKER_PLAN_GPUS_H_
#define WORKER_PLAN_GPUS_H_

#include <cstdint>
#include <string_view>

#include "common/base/status.h"

namespace traind {

// Describes a kind of GPU and its usual node, by the maker's figures.
struct GpuModel {
  // Ignores case, spaces and hyphens. The error lists the known names.
  static absl::StatusOr<GpuModel> Named(std::string_view name);

  static constexpr int kGpusPerNode = 8;

  const char* name;
  // Is the total that the driver reports.
  int64_t memory_mib;
  // These are the peaks of dense matrix products, with fp32 sums.
  double bf16_teraflops, fp32_teraflops;
  // These are in GB/s and in each direction: that of one GPU to the others of
  // its node, that of a whole node to other nodes, and that of one GPU to its
  // host.
  double link_bandwidth, network_bandwidth, host_bandwidth;
};

}  // namespace traind

#endif  // WORKER_PLAN_GPUS_H_
