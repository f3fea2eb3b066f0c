#ifndef COMMON_CLI_GENERATE_ARGUMENTS_H_
#define COMMON_CLI_GENERATE_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>

namespace traind {

// Holds the arguments of `trainctl generate`, whose --help describes them.
struct GenerateArguments {
  std::string model, revision, base;
  std::string prompt, system, chat_template, chat_template_kwargs, tools;
  bool raw = false;
  int max_tokens = 256;
  std::optional<double> temperature, top_p, repetition_penalty;
  std::optional<int> top_k;
  std::optional<uint64_t> seed;
  std::string device = "auto";
};

}  // namespace traind

#endif  // COMMON_CLI_GENERATE_ARGUMENTS_H_
