// The input is a safetensors file.

#include "absl/log/absl_check.h"
#include "worker/model/safetensors.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const auto tensors = traind::ParseSafetensors({data, size}, "input");
  if (!tensors.ok()) return 0;
  traind::Checksum(*tensors);
  for (const auto& [name, tensor] : *tensors) {
    for (const int64_t extent : tensor.shape) ABSL_CHECK_GE(extent, 0);
  }
  return 0;
}
