#ifndef WORKER_GENERATE_GENERATE_H_
#define WORKER_GENERATE_GENERATE_H_

#include <cstdint>
#include <memory>
#include <ostream>

#include "common/base/status.h"
#include "common/cli/generate_arguments.h"
#include "common/spec/choices.h"
#include "worker/device/device.h"
#include "worker/hub/model_files.h"

namespace traind {

// Opens the device for a command that runs a model without a coordinator.
absl::StatusOr<std::unique_ptr<Device>> OpenLocalDevice(DeviceType type);
// Returns the memory that such a command may count on.
int64_t LocalMemoryBytes(const Device& device);

// Runs `trainctl generate`. It prints the text of a single prompt as it comes.
// With JSON, or with a file of prompts, it prints one line for each.
absl::Status Generate(const GenerateArguments& arguments, const Notify& notify,
                      bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_GENERATE_GENERATE_H_
