#ifndef COMMON_CLI_EXPORT_ARGUMENTS_H_
#define COMMON_CLI_EXPORT_ARGUMENTS_H_

#include "common/cli/model_arguments.h"

namespace traind {

// Holds the arguments of `trainctl export`, whose --help describes them.
struct ExportArguments {
  ModelArguments model;
};

}  // namespace traind

#endif  // COMMON_CLI_EXPORT_ARGUMENTS_H_
