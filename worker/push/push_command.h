#ifndef WORKER_PUSH_PUSH_COMMAND_H_
#define WORKER_PUSH_PUSH_COMMAND_H_

#include <ostream>

#include "common/base/status.h"
#include "common/cli/push_arguments.h"
#include "worker/hub/model_files.h"

namespace traind {

// Runs `trainctl push`.
absl::Status PushCommand(const PushArguments& arguments, const Notify& notify,
                         bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_PUSH_PUSH_COMMAND_H_
