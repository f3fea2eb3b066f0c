// optimizer_step cpu|cuda THREADS TENSORS ELEMENTS
// Serves bench/optimizers.py. Each line of standard input is a spec's `trainer`
// as JSON; the answer is a line with the seconds that each of a few steps took,
// on TENSORS tensors of ELEMENTS each.

#include <chrono>
#include <iostream>
#include <string>

#include "absl/strings/str_join.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/yaml.h"
#include "worker/optim/optimizer.h"

namespace traind {
namespace {

constexpr int kSteps = 8;

absl::StatusOr<std::vector<double>> TimeSteps(const v1::TrainerSpec& trainer,
                                              Device& device, int tensors,
                                              int64_t elements) {
  Parameters parameters;
  for (int i = 0; i < tensors; ++i)
    parameters.Declare({.shape = {elements, 1}});
  parameters.Allocate(device.place(), {PrecisionOf(trainer)});
  const at::Tensor values = parameters.all()[0].gradient.clone().normal_();
  for (const Parameter& parameter : parameters.all()) {
    parameter.Assign(values);
    parameter.gradient.copy_(values.flip(0));
  }
  ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  ASSIGN_OR_RETURN(
      const auto optimizer,
      Optimizer::Create(trainer, {parameters, device}, folder->path()));
  // Clipping needs these with any optimizer, so they are not timed.
  ASSIGN_OR_RETURN(const at::Tensor norm, optimizer->MeasureGradients());
  const at::Tensor scale = norm.clone().fill_(1);

  std::vector<double> seconds;
  for (int step = 0; step < kSteps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(optimizer->Step(1e-4, scale));
    parameters.all()[0].value[0].item();  // Waits for a GPU.
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
            .count());
  }
  return seconds;
}

absl::Status Serve(int argc, char** argv) {
  if (argc != 5) {
    return BadSpec("usage: optimizer_step cpu|cuda THREADS TENSORS ELEMENTS");
  }
  std::unique_ptr<Device> device = OpenCpu(std::stoi(argv[2]));
  if (std::string(argv[1]) == "cuda") {
    ASSIGN_OR_RETURN(device, OpenGpu(0));
  }
  std::cout << device->Describe() << "\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    ASSIGN_OR_RETURN(v1::JobSpec spec, ParseSpec("trainer: " + line, "input"));
    FillOptimizer(*spec.mutable_trainer()->mutable_optimizer());
    RETURN_IF_ERROR(ValidateOptimizer(spec.trainer()));
    ASSIGN_OR_RETURN(const std::vector<double> seconds,
                     TimeSteps(spec.trainer(), *device, std::stoi(argv[3]),
                               std::stoll(argv[4])));
    std::cout << absl::StrJoin(seconds, " ") << "\n" << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  const absl::Status status = traind::Serve(argc, argv);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return traind::ExitCodeFor(status);
}
