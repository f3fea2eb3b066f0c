#ifndef COMMON_CLI_PUSH_ARGUMENTS_H_
#define COMMON_CLI_PUSH_ARGUMENTS_H_

#include <string>

#include "common/cli/model_arguments.h"

namespace traind {

// Holds the arguments of `trainctl push`, whose --help describes them.
struct PushArguments {
  ModelArguments model;
  std::string destination;
  bool is_public = false;
  std::string message = "Upload with traind";
};

}  // namespace traind

#endif  // COMMON_CLI_PUSH_ARGUMENTS_H_
