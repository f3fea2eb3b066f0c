// `trainctl import`, which turns another trainer's recipe into a spec.
#ifndef CLIENT_IMPORT_IMPORT_COMMAND_H_
#define CLIENT_IMPORT_IMPORT_COMMAND_H_

#include <optional>
#include <string>

#include "common/base/status.h"

namespace traind {

struct ImportArguments {
  std::string path;
  // Is axolotl, llama-factory or trl. If it is empty, the file's keys decide.
  std::string trainer;
  // Names the script that a recipe of TRL is for, which the file does not say.
  std::string objective;
  // Counts the devices that the recipe was run on.
  std::optional<int> ranks;
};

absl::Status ImportCommand(const ImportArguments& arguments, bool json);

}  // namespace traind

#endif  // CLIENT_IMPORT_IMPORT_COMMAND_H_
