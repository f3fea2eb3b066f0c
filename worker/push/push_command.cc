#include "worker/push/push_command.h"

namespace traind {

absl::Status PushCommand(const PushArguments&, const Notify&, bool,
                         std::ostream&) {
  return absl::UnimplementedError("push is not built yet");
}

}  // namespace traind
