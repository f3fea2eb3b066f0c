#ifndef COMMON_CLI_PUSH_FLAGS_H_
#define COMMON_CLI_PUSH_FLAGS_H_

#include <CLI/CLI.hpp>

#include "common/cli/push_arguments.h"

namespace traind {

inline void AddPushFlags(CLI::App& command, PushArguments& to) {
  command
      .add_option("model", to.model.name,
                  "A GGUF file, job:ID, or the folder of a model, an adapter, "
                  "a checkpoint or a job")
      ->required();
  command.add_option("repository", to.destination, "hf://USER/REPO")
      ->required();
  command.add_flag("--public", to.is_public,
                   "Make a new repository public; default: private");
  command.add_option("-m,--message", to.message, "The commit's title")
      ->capture_default_str();
  command.add_option("--base", to.model.base,
                     "The hub id that the uploaded adapter names as its base");
}

}  // namespace traind

#endif  // COMMON_CLI_PUSH_FLAGS_H_
