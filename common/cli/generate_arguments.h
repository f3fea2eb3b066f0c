#ifndef COMMON_CLI_GENERATE_ARGUMENTS_H_
#define COMMON_CLI_GENERATE_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "common/cli/model_arguments.h"

namespace traind {

// Holds the arguments of `trainctl generate`, whose --help describes them.
struct GenerateArguments {
  ModelArguments model;
  // The second names a file, and counts only without the first.
  std::optional<std::string> prompt;
  std::string prompts;
  std::string system, chat_template, chat_template_kwargs, tools;
  bool raw = false;
  int max_tokens = 256;
  std::optional<double> temperature, top_p, repetition_penalty;
  std::optional<int> top_k, batch_size;
  std::optional<uint64_t> seed;
  std::string device = "auto";
  std::string precision = "auto";
};

}  // namespace traind

#endif  // COMMON_CLI_GENERATE_ARGUMENTS_H_
