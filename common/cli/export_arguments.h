#ifndef COMMON_CLI_EXPORT_ARGUMENTS_H_
#define COMMON_CLI_EXPORT_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "common/cli/model_arguments.h"

namespace traind {

// Holds the arguments of `trainctl export`, whose --help describes them.
struct ExportArguments {
  ModelArguments model;
  std::string out;
  // Each of these is empty if its flag is not given.
  std::string format, quantize, dtype, max_shard_size;
  std::optional<int64_t> context_length;
  bool overwrite = false;
};

}  // namespace traind

#endif  // COMMON_CLI_EXPORT_ARGUMENTS_H_
