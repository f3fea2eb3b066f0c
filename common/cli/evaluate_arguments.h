#ifndef COMMON_CLI_EVALUATE_ARGUMENTS_H_
#define COMMON_CLI_EVALUATE_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/cli/generate_arguments.h"

namespace traind {

// Holds the arguments of `trainctl evaluate`, whose --help describes them.
struct EvaluateArguments {
  std::vector<std::string> models;
  // Has no name. Its other fields hold for each of `models`.
  ModelArguments model;

  // These have the meanings of a TaskSpec's fields.
  std::string data, subset, split;
  std::optional<std::string> encoding;
  std::string metric = "loss";
  // Each is ROLE=KEY.
  std::vector<std::string> columns;
  std::optional<std::string> prompt_template, response_template;
  std::optional<int64_t> limit;
  bool normalize = false;
  std::string pattern, match;
  std::vector<std::string> ignore, stop;
  bool ignore_case = false;
  std::optional<int> max_tokens;

  PromptArguments prompting;
  DeviceArguments device;
  std::optional<int> max_seq_len, batch_size;
  std::string save_examples;
};

}  // namespace traind

#endif  // COMMON_CLI_EVALUATE_ARGUMENTS_H_
