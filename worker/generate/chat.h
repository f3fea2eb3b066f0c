#ifndef WORKER_GENERATE_CHAT_H_
#define WORKER_GENERATE_CHAT_H_

#include <istream>
#include <ostream>

#include "common/base/status.h"
#include "common/cli/generate_arguments.h"
#include "worker/hub/model_files.h"

namespace traind {

// Runs `trainctl chat`, until `in` ends. Each line of that is a turn of the
// user, and only the answers go to `out`. If `in` is a `terminal`, it shows a
// prompt on standard error, and an interrupt ends just the current answer.
absl::Status Chat(const ChatArguments& arguments, const Notify& notify,
                  bool json, bool terminal, std::istream& in,
                  std::ostream& out);

}  // namespace traind

#endif  // WORKER_GENERATE_CHAT_H_
