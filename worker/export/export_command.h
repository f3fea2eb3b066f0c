#ifndef WORKER_EXPORT_EXPORT_COMMAND_H_
#define WORKER_EXPORT_EXPORT_COMMAND_H_

#include <ostream>

#include "common/base/status.h"
#include "common/cli/export_arguments.h"
#include "worker/hub/model_files.h"

namespace traind {

// Runs `trainctl export`.
absl::Status ExportCommand(const ExportArguments& arguments,
                           const Notify& notify, bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_EXPORT_EXPORT_COMMAND_H_
