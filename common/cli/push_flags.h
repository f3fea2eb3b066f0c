#ifndef COMMON_CLI_PUSH_FLAGS_H_
#define COMMON_CLI_PUSH_FLAGS_H_

#include <CLI/CLI.hpp>

#include "common/cli/model_flags.h"
#include "common/cli/push_arguments.h"

namespace traind {

inline void AddPushFlags(CLI::App& command, PushArguments& to) {
  AddModelFlags(command, to.model);
}

}  // namespace traind

#endif  // COMMON_CLI_PUSH_FLAGS_H_
