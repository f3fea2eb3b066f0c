// optimizer_step cpu|cuda PARAMETERS
// Prints, as JSON, the least seconds that a step of each optimizer took.

#include <chrono>
#include <iostream>
#include <string>

#include "common/hardware.h"
#include "worker/optim/optimizer.h"

namespace traind {
namespace {

absl::Status Measure(bool cuda, int64_t elements) {
  std::unique_ptr<Device> device = OpenCpu(CountCores());
  if (cuda) {
    ASSIGN_OR_RETURN(device, OpenGpu(0));
  }
  Parameters parameters;
  const Parameter* tensor = parameters.Declare({.shape = {elements, 1}});
  parameters.Allocate(device->place());
  tensor->gradient.normal_();
  ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());

  v1::OptimizerSpec spec;
  spec.add_betas(0.9);
  spec.add_betas(0.999);
  spec.set_eps(1e-8);
  const char* separator = "{";
  for (const char* type :
       {"adamw", "adamw_8bit", "paged_adamw", "paged_adamw_8bit"}) {
    spec.set_type(type);
    ASSIGN_OR_RETURN(
        Optimizer optimizer,
        Optimizer::Create(spec, parameters, *device, folder->path()));
    auto least = std::chrono::duration<double>::max();
    for (int step = 0; step < 20; ++step) {
      const auto start = std::chrono::steady_clock::now();
      optimizer.Step(1e-3, 1);
      tensor->value[0].item();  // Waits for a GPU.
      least = std::min<decltype(least)>(
          least, std::chrono::steady_clock::now() - start);
    }
    std::cout << std::exchange(separator, ", ") << '"' << type
              << "\": " << least.count();
  }
  std::cout << "}\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3
          ? traind::Measure(std::string(argv[1]) == "cuda", std::stoll(argv[2]))
          : traind::BadSpec("usage: optimizer_step cpu|cuda PARAMETERS");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return traind::ExitCodeFor(status);
}
