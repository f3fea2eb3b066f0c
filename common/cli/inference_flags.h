// Defines the flags of `generate`, `chat` and `evaluate`.
#ifndef COMMON_CLI_INFERENCE_FLAGS_H_
#define COMMON_CLI_INFERENCE_FLAGS_H_

#include <CLI/CLI.hpp>

#include "common/cli/evaluate_arguments.h"
#include "common/cli/generate_arguments.h"
#include "common/cli/model_flags.h"

namespace traind {

// Tells an empty value from none, which a plain option does not.
inline CLI::Option* AddText(CLI::App& command, const std::string& flag,
                            std::optional<std::string>& to,
                            const std::string& help) {
  return command.add_option_function<std::string>(
      flag, [&to](const std::string& value) { to = value; }, help);
}

inline CLI::Option* AddPromptTemplate(CLI::App& command,
                                      std::optional<std::string>& to) {
  return AddText(command, "--prompt-template", to,
                 "Jinja that makes each prompt from the file's columns; "
                 "default: that of the model's training, if it fits");
}

inline void AddPromptFlags(CLI::App& command, PromptArguments& to,
                           bool takes_raw) {
  const std::initializer_list<CLI::Option*> of_template = {
      AddText(command, "--system", to.system,
              "A system prompt, or '' for none; default: that of the model's "
              "training"),
      command.add_option(
          "--template", to.chat_template,
          "A built-in chat template or a Jinja file, in place of the "
          "model's"),
      command.add_option("--chat-template-kwargs", to.chat_template_kwargs,
                         "Variables for the chat template, as a JSON object"),
      command.add_option(
          "--tools", to.tools,
          "A JSON file that lists the tools which the model may call")};
  if (!takes_raw) return;
  CLI::Option* raw = command.add_flag("--raw", to.raw, "Use no chat template");
  for (CLI::Option* option : of_template) option->excludes(raw);
}

inline void AddSamplingFlags(CLI::App& command, int& max_tokens,
                             SamplingArguments& to) {
  command.add_option("--max-tokens", max_tokens, "The most to generate")
      ->check(CLI::Range(1, INT32_MAX))
      ->capture_default_str();
  command.add_option("--temperature", to.temperature,
                     "Sample at this temperature; default: greedy");
  command.add_option("--top-k", to.top_k, "Sample among this many tokens")
      ->check(CLI::Range(1, INT32_MAX));
  command.add_option(
      "--top-p", to.top_p,
      "Sample among the likeliest tokens that have this much probability");
  command.add_option("--repetition-penalty", to.repetition_penalty,
                     "Default: the model's, else 1");
  command.add_option("--seed", to.seed, "For sampling; default: a new one");
}

inline void AddDeviceFlags(CLI::App& command, DeviceArguments& to) {
  command
      .add_option(
          "--precision", to.precision,
          "auto is bf16 for 16-bit weights on a GPU, and otherwise fp32")
      ->check(CLI::IsMember({"auto", "fp32", "bf16"}))
      ->capture_default_str();
  command.add_option("--device", to.device, "Where to run")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
}

inline CLI::Option* AddBatchSize(CLI::App& command, std::optional<int>& to) {
  return command
      .add_option("--batch-size", to,
                  "How many answers are written at once; default: 64, or as "
                  "many as fit")
      ->check(CLI::Range(1, 4096));
}

inline void AddGenerateFlags(CLI::App& command, GenerateArguments& to) {
  AddModelFlags(command, to.model);
  CLI::Option* prompt = command.add_option(
      "prompt", to.prompt,
      "The user's turn; or the text to go on with, if there is "
      "no chat template; - is standard input");
  CLI::Option* prompts =
      command
          .add_option("--prompts", to.prompts,
                      "A file of prompts, as JSON Lines with `prompt` or "
                      "`messages`; - is standard input")
          ->excludes(prompt);
  AddPromptTemplate(command, to.prompt_template)->needs(prompts);
  AddBatchSize(command, to.batch_size)->needs(prompts);
  AddPromptFlags(command, to.prompting, /*takes_raw=*/true);
  AddSamplingFlags(command, to.max_tokens, to.sampling);
  AddDeviceFlags(command, to.device);
}

inline void AddChatFlags(CLI::App& command, ChatArguments& to) {
  AddModelFlags(command, to.model);
  AddPromptFlags(command, to.prompting, /*takes_raw=*/false);
  AddSamplingFlags(command, to.max_tokens, to.sampling);
  AddDeviceFlags(command, to.device);
}

inline void AddExactMatchFlags(CLI::App& command, EvaluateArguments& to) {
  command.add_option("--pattern", to.pattern,
                     "exact_match: a regular expression that finds the part of "
                     "an answer to compare");
  command.add_option("--match", to.match,
                     "exact_match: whether the pattern's first (default) or "
                     "last match counts");
  command
      .add_option("--ignore", to.ignore,
                  "exact_match: a regular expression to remove from both "
                  "answers; may be repeated")
      ->allow_extra_args(false);
  command.add_flag("--ignore-case", to.ignore_case,
                   "exact_match: upper and lower case are equal");
  command
      .add_option(
          "--stop", to.stop,
          "exact_match: a text before which an answer ends; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--max-tokens", to.max_tokens,
                     "exact_match: the most tokens of an answer; default: 256");
  AddBatchSize(command, to.batch_size);
}

inline void AddEvaluateFlags(CLI::App& command, EvaluateArguments& to) {
  command
      .add_option(
          "models", to.models,
          "Each is compared with the first, and is named as for `generate`")
      ->required();
  AddRevisionAndBase(command, to.model);
  command
      .add_option("--data", to.data,
                  "A file, a folder, a glob, hf://datasets/OWNER/NAME, or - "
                  "for standard input")
      ->required();
  command.add_option("--metric", to.metric, "What to score")
      ->check(CLI::IsMember({"loss", "exact_match", "choice"}))
      ->capture_default_str();
  command.add_option("--subset", to.subset, "Of a data set");
  command.add_option("--split", to.split,
                     "Of a data set; default: its held-out one");
  command.add_option("--encoding", to.encoding,
                     "Of the files; default: detected");
  command
      .add_option("--columns", to.columns,
                  "The keys to read, such as prompt=subject,response=team")
      ->delimiter(',')
      ->allow_extra_args(false);
  AddPromptTemplate(command, to.prompt_template);
  AddText(command, "--response-template", to.response_template,
          "The same for each right answer");
  command.add_option("--limit", to.limit,
                     "Only this many examples from the start");
  command.add_option("--save-examples", to.save_examples,
                     "Write each example's result to this file, as JSON Lines");
  command
      .add_option("--max-seq-len", to.max_seq_len,
                  "loss: the most tokens of an example; default: the models' "
                  "limit, at most 4096")
      ->check(CLI::Range(2, 1 << 24));
  command.add_flag(
      "--normalize", to.normalize,
      "choice: divide each log-likelihood by the choice's characters");
  AddExactMatchFlags(command, to);
  AddPromptFlags(command, to.prompting, /*takes_raw=*/true);
  AddDeviceFlags(command, to.device);
}

}  // namespace traind

#endif  // COMMON_CLI_INFERENCE_FLAGS_H_
