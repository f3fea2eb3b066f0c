#include "worker/device/device.h"

namespace traind {

absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int /*index*/,
                                                int /*sharers*/) {
  return Failure(
      "this build has no CUDA; run `make build FLAVOR=cuda`, or set "
      "`resources.device: cpu`");
}

}  // namespace traind
