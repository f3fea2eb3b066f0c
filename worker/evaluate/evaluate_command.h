#ifndef WORKER_EVALUATE_EVALUATE_COMMAND_H_
#define WORKER_EVALUATE_EVALUATE_COMMAND_H_

#include <ostream>

#include "common/base/status.h"
#include "common/cli/evaluate_arguments.h"
#include "worker/hub/model_files.h"

namespace traind {

// Runs `trainctl evaluate`. It reads the data for every model before it runs
// any, so that bad input costs no time. One model is in memory at once.
absl::Status EvaluateCommand(const EvaluateArguments& arguments,
                             const Notify& notify, bool json,
                             std::ostream& out);

}  // namespace traind

#endif  // WORKER_EVALUATE_EVALUATE_COMMAND_H_
