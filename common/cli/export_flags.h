#ifndef COMMON_CLI_EXPORT_FLAGS_H_
#define COMMON_CLI_EXPORT_FLAGS_H_

#include <CLI/CLI.hpp>

#include "common/cli/export_arguments.h"
#include "common/cli/model_flags.h"

namespace traind {

inline void AddExportFlags(CLI::App& command, ExportArguments& to) {
  AddModelFlags(command, to.model);
}

}  // namespace traind

#endif  // COMMON_CLI_EXPORT_FLAGS_H_
