#include "worker/doctor/checks.h"

#include <ATen/ops/arange.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>

#include "common/base/text.h"
#include "common/system/hardware.h"
#include "worker/device/device.h"
#include "worker/doctor/collectives.h"
#include "worker/doctor/kernels.h"

namespace traind {
namespace {

using Json = nlohmann::json;

#ifdef TRAIND_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

// Calls the version function of a library that the process has loaded. Returns
// 0 if no loaded library has that function.
int VersionFrom(const char* function) {
  int version = 0;
  if (void* found = dlsym(RTLD_DEFAULT, function))
    reinterpret_cast<int (*)(int*)>(found)(&version);
  return version;
}

std::string CudaVersion(int number) {
  return absl::StrCat(number / 1000, ".", number % 1000 / 10);
}

Json CheckLibraries() {
  Json versions = {{"libtorch", TORCH_VERSION}};
  std::string detail = "LibTorch " TORCH_VERSION;
  if (const int number = VersionFrom("cudaRuntimeGetVersion")) {
    versions["cuda_runtime"] = CudaVersion(number);
    absl::StrAppend(&detail, ", CUDA runtime ", CudaVersion(number));
  }
  if (const int number = VersionFrom("ncclGetVersion")) {
    const std::string version = absl::StrCat(
        number / 10000, ".", number % 10000 / 100, ".", number % 100);
    versions["nccl"] = version;
    absl::StrAppend(&detail, ", NCCL ", version);
  }
  if (!kHasCuda) detail += "; this build has no CUDA";
  return {{"detail", detail}, {"versions", versions}, {"cuda", kHasCuda}};
}

struct GpuDriver {
  // Is the latest CUDA version that the driver supports, such as 13010 for
  // 13.1, or 0 if that is unknown.
  int cuda_version = 0;
  // Says why the driver offers no GPU. It is empty if there is a GPU.
  std::string problem;
};

GpuDriver AskGpuDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr)
    return {.problem = absl::StrCat("no NVIDIA driver (", dlerror(), ")")};
  const auto call = [&](const char* name, auto... arguments) {
    void* found = dlsym(library, name);
    if (found == nullptr) return -1;
    return reinterpret_cast<int (*)(decltype(arguments)...)>(found)(
        arguments...);
  };
  GpuDriver driver;
  call("cuDriverGetVersion", &driver.cuda_version);
  constexpr int kNoDevice = 100;  // CUDA_ERROR_NO_DEVICE
  if (const int result = call("cuInit", 0U); result == kNoDevice) {
    driver.problem = std::getenv("CUDA_VISIBLE_DEVICES") != nullptr
                         ? "no GPU is among CUDA_VISIBLE_DEVICES"
                         : "no GPU is found";
  } else if (result != 0) {
    const char* text = nullptr;
    call("cuGetErrorString", result, &text);
    driver.problem = absl::StrCat("cuInit fails with error ", result, " (",
                                  text != nullptr ? text : "unknown", ")");
  }
  return driver;
}

absl::StatusOr<Json> CheckDriver() {
  const GpuDriver driver = AskGpuDriver();
  const int gpus = CountGpus();
  Json facts = {{"gpus", gpus}};
  std::string detail = driver.problem;
  if (detail.empty()) detail = absl::StrCat(gpus, gpus == 1 ? " GPU" : " GPUs");
  if (driver.cuda_version > 0) {
    facts["versions"]["driver_cuda"] = CudaVersion(driver.cuda_version);
    absl::StrAppend(&detail, "; the driver supports CUDA ",
                    CudaVersion(driver.cuda_version));
  }
  if (gpus > 0 && !driver.problem.empty())
    return Failure("the machine has a GPU, but ", detail);
  facts["detail"] = Printable(detail);
  return facts;
}

// Checks allocation, copies in both directions, and LibTorch's matmul in each
// dtype. The operands and the sums are small integers, which even bf16 holds
// exactly.
absl::StatusOr<Json> CheckDevice(Device& device, std::optional<int> gpu) {
  const at::Tensor matrix =
      at::arange(64 * 64, at::kFloat).remainder(3).sub(1).view({64, 64});
  const at::Tensor expected = matrix.unsqueeze(2).mul(matrix).sum(1);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    if (type == at::kBFloat16 && !device.SupportsBf16()) continue;
    const at::Tensor there = matrix.to(device.place(), type);
    if (!there.mm(there).to(c10::kCPU, at::kFloat).equal(expected)) {
      return Failure(device.Describe(), ": a product in ", c10::toString(type),
                     " is wrong");
    }
  }
  std::string detail = device.Describe();
  if (const auto bytes = gpu ? GpuMemoryBytes(*gpu) : std::nullopt)
    absl::StrAppend(&detail, ", ", FormatBytes(*bytes));
  return Json{{"detail", detail}, {"bf16", device.SupportsBf16()}};
}

absl::StatusOr<Json> WithDetail(const absl::StatusOr<std::string>& detail) {
  RETURN_IF_ERROR(detail.status());
  return Json{{"detail", *detail}};
}

absl::StatusOr<Json> Check(const CheckArguments& arguments) {
  if (arguments.name == "libraries") return CheckLibraries();
  if (arguments.name == "driver") return CheckDriver();
  if (arguments.name == "collectives")
    return WithDetail(CheckCollectives(arguments));
  std::unique_ptr<Device> device = OpenCpu(arguments.gpu ? 1 : CountCores());
  if (arguments.gpu) {
    ASSIGN_OR_RETURN(device, OpenGpu(*arguments.gpu));
  }
  if (arguments.name == "device") return CheckDevice(*device, arguments.gpu);
  return WithDetail(CheckKernels(*device));
}

}  // namespace

void RunCheck(const CheckArguments& arguments) {
  absl::StatusOr<Json> facts;
  try {
    facts = Check(arguments);
  } catch (const c10::Error& error) {
    facts = Failure(error.what_without_backtrace());
  } catch (const std::exception& error) {
    facts = Failure(error.what());
  }
  if (facts.ok()) {
    std::cout << "\n" << *facts << "\n";
  } else {
    std::cerr << "Error: " << Printable(facts.status().message()) << "\n";
  }
  std::cout.flush();
  // Destructors are skipped, because a library's can hang or crash after a
  // failure.
  std::_Exit(ExitCodeFor(facts.status()));
}

}  // namespace traind
