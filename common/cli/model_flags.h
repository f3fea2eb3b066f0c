#ifndef COMMON_CLI_MODEL_FLAGS_H_
#define COMMON_CLI_MODEL_FLAGS_H_

#include <CLI/CLI.hpp>

#include "common/cli/model_arguments.h"

namespace traind {

inline constexpr char kModelHelp[] =
    "A hub id, job:ID, or the folder of a model, an adapter, a checkpoint or a "
    "job";

// Adds the flags that say more about a model than its name does.
inline void AddRevisionAndBase(CLI::App& command, ModelArguments& to) {
  command.add_option("--revision", to.revision, "Of a hub model");
  command.add_option("--base", to.base,
                     "An adapter's model, in place of the one that it names");
  command.add_option("--checkpoint", to.checkpoint,
                     "Of a job: last (default), best, pre_anneal or a step");
}

// Adds a model as the command's next positional argument, with its flags.
inline void AddModelFlags(CLI::App& command, ModelArguments& to) {
  command.add_option("model", to.name, kModelHelp)->required();
  AddRevisionAndBase(command, to);
}

}  // namespace traind

#endif  // COMMON_CLI_MODEL_FLAGS_H_
