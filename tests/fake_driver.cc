// A libcuda.so.1 that answers traind's questions about GPUs, and runs
// nothing. FAKE_GPUS lists each GPU's GiB, such as "80 40". With
// FAKE_GPU_ERROR, the driver fails to start with that code.

#include <cstddef>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <vector>

namespace {

constexpr int kNoDevice = 100;
constexpr int kInvalidDevice = 101;

std::vector<size_t> Numbers(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream words(value != nullptr ? value : "");
  return {std::istream_iterator<size_t>(words), {}};
}

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) {
  const std::vector<size_t> error = Numbers("FAKE_GPU_ERROR");
  if (!error.empty()) return error[0];
  return Numbers("FAKE_GPUS").empty() ? kNoDevice : 0;
}

int cuDriverGetVersion(int* version) {
  *version = 13010;
  return 0;
}

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "the fake driver's reason";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = Numbers("FAKE_GPUS").size();
  return 0;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return index < std::ssize(Numbers("FAKE_GPUS")) ? 0 : kInvalidDevice;
}

int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  *bytes = Numbers("FAKE_GPUS").at(device) << 30;
  return 0;
}

}  // extern "C"
