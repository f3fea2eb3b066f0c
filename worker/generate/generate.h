#ifndef WORKER_GENERATE_GENERATE_H_
#define WORKER_GENERATE_GENERATE_H_

#include <ostream>

#include "common/base/status.h"
#include "common/cli/generate_arguments.h"
#include "worker/hub/model_files.h"

namespace traind {

// Runs `trainctl generate`. It prints the text of a single prompt as it comes.
// With JSON, or with a file of prompts, it prints one line for each.
absl::Status Generate(const GenerateArguments& arguments, const Notify& notify,
                      bool json, std::ostream& out);

}  // namespace traind

#endif  // WORKER_GENERATE_GENERATE_H_
