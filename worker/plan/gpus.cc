#include "worker/plan/gpus.h"

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace traind {
namespace {

// The SXM cards have NVLink, and an InfiniBand port each. The others have PCIe,
// and are given 100 Gbit/s for a node.
constexpr GpuModel kGpus[] = {
    {"b200", 183359, 2250, 75, 900, 400, 64},
    {"h200", 143771, 989, 67, 450, 400, 64},
    {"h100", 81559, 989, 67, 450, 400, 64},
    {"a100-80gb", 81920, 312, 19.5, 300, 200, 32},
    {"a100-40gb", 40960, 312, 19.5, 300, 200, 32},
    {"l40s", 46068, 362, 91.6, 32, 12.5, 32},
    {"l4", 23034, 121, 30.3, 32, 12.5, 32},
    {"rtx5090", 32607, 209, 104.8, 64, 12.5, 64},
    {"rtx4090", 24564, 165, 82.6, 32, 12.5, 32},
    {"rtx3090", 24576, 71, 35.6, 32, 12.5, 32},
};

std::string Bare(std::string_view name) {
  return absl::AsciiStrToLower(
      absl::StrReplaceAll(name, {{"-", ""}, {" ", ""}}));
}

}  // namespace

absl::StatusOr<GpuModel> GpuModel::Named(std::string_view name) {
  std::vector<std::string> names;
  for (const GpuModel& gpu : kGpus) {
    if (Bare(name) == Bare(gpu.name)) return gpu;
    names.emplace_back(gpu.name);
  }
  return BadSpec("'", name, "' is not one of ", absl::StrJoin(names, ", "),
                 "; for another card, give --device-memory");
}

}  // namespace traind
