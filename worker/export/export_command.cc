#include "worker/export/export_command.h"

namespace traind {

absl::Status ExportCommand(const ExportArguments&, const Notify&, bool,
                           std::ostream&) {
  return absl::UnimplementedError("export is not built yet");
}

}  // namespace traind
