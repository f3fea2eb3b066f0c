// Holds the arguments of the commands that run a model. Their --help describes
// them.
#ifndef COMMON_CLI_GENERATE_ARGUMENTS_H_
#define COMMON_CLI_GENERATE_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "common/cli/model_arguments.h"

namespace traind {

struct PromptArguments {
  // Default: the one that the model remembers.
  std::optional<std::string> system;
  std::string chat_template, chat_template_kwargs, tools;
  bool raw = false;
};

struct SamplingArguments {
  std::optional<double> temperature, top_p, repetition_penalty;
  std::optional<int> top_k;
  std::optional<uint64_t> seed;
};

struct DeviceArguments {
  std::string device = "auto";
  std::string precision = "auto";
};

struct ChatArguments {
  ModelArguments model;
  PromptArguments prompting;
  SamplingArguments sampling;
  DeviceArguments device;
  int max_tokens = 1024;
};

struct GenerateArguments {
  ModelArguments model;
  // The second names a file, and counts only without the first.
  std::optional<std::string> prompt;
  std::string prompts;
  std::optional<std::string> prompt_template;
  PromptArguments prompting;
  SamplingArguments sampling;
  DeviceArguments device;
  int max_tokens = 256;
  std::optional<int> batch_size;
};

}  // namespace traind

#endif  // COMMON_CLI_GENERATE_ARGUMENTS_H_
