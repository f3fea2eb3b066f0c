// Runs a model in this process, for a command that has no coordinator.
#ifndef WORKER_GENERATE_LOCAL_MODEL_H_
#define WORKER_GENERATE_LOCAL_MODEL_H_

#include <cstdint>
#include <memory>

#include "common/base/status.h"
#include "common/cli/generate_arguments.h"
#include "common/spec/choices.h"
#include "worker/device/device.h"
#include "worker/model/decoder.h"
#include "worker/model/model_source.h"

namespace traind {

absl::StatusOr<std::unique_ptr<Device>> OpenLocalDevice(DeviceType type);
// Returns the memory that such a command may count on.
int64_t LocalMemoryBytes(const Device& device);

// Holds the device on which a command loads its models, one after another.
class LocalDevice {
 public:
  static absl::StatusOr<LocalDevice> Open(const DeviceArguments& arguments);

  // Fetches and loads the weights of a model from OpenNamedModel. The result
  // must not outlive this object.
  absl::StatusOr<std::unique_ptr<Decoder>> Load(ModelSource& source,
                                                const Notify& notify) const;

  // Is the memory that there was before any model was loaded.
  int64_t memory_bytes() const { return memory_bytes_; }

 private:
  std::unique_ptr<Device> device_;
  std::string precision_;
  int64_t memory_bytes_ = 0;
};

}  // namespace traind

#endif  // WORKER_GENERATE_LOCAL_MODEL_H_
