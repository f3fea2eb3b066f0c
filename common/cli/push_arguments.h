#ifndef COMMON_CLI_PUSH_ARGUMENTS_H_
#define COMMON_CLI_PUSH_ARGUMENTS_H_

#include "common/cli/model_arguments.h"

namespace traind {

// Holds the arguments of `trainctl push`, whose --help describes them.
struct PushArguments {
  ModelArguments model;
};

}  // namespace traind

#endif  // COMMON_CLI_PUSH_ARGUMENTS_H_
