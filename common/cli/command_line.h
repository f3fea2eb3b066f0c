// Defines the parts of the command line that traind's binaries share.
#ifndef COMMON_CLI_COMMAND_LINE_H_
#define COMMON_CLI_COMMAND_LINE_H_

#include <CLI/CLI.hpp>
#include <cstdint>
#include <iostream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/cli/export_flags.h"
#include "common/cli/generate_arguments.h"
#include "common/cli/model_flags.h"
#include "common/cli/push_flags.h"

namespace traind {

// Prints an error to standard error as one message, and returns the exit code
// for `status`. A failure to flush standard output is an error too.
inline int ReportAndExitCode(absl::Status status) {
  if (!std::cout.flush()) {
    status.Update(Failure("cannot write to standard output"));
  }
  if (!status.ok())
    std::cerr << "Error: " << Printable(status.message()) << "\n";
  return ExitCodeFor(status);
}

inline std::vector<std::string> CommandsOf(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({}))
    names.push_back(command->get_name());
  return names;
}

// Returns the long flags of `app` and of the commands above it.
inline std::vector<std::string> FlagsOf(const CLI::App& app) {
  std::set<std::string> flags;
  for (const CLI::App* level = &app; level != nullptr;
       level = level->get_parent()) {
    for (const CLI::Option* option : level->get_options()) {
      for (const std::string& name : option->get_lnames())
        flags.insert("--" + name);
    }
  }
  return {flags.begin(), flags.end()};
}

// Returns the deepest subcommand that the user gave.
inline const CLI::App& CommandGiven(const CLI::App& app) {
  return app.get_subcommands().empty()
             ? app
             : CommandGiven(*app.get_subcommands()[0]);
}

// Returns the message for an unknown flag or command, with a suggestion.
inline std::string ExplainUnexpected(const CLI::App& app,
                                     const std::string& word) {
  const CLI::App& command = CommandGiven(app);
  const std::vector<std::string> choices =
      word.starts_with('-') ? FlagsOf(command) : CommandsOf(command);
  return absl::StrCat(
      "unexpected '", word, "'; ",
      choices.empty() ? "see --help" : SuggestFrom(word, choices));
}

// Parses the arguments. Returns the code to exit with if nothing is left to do,
// as after --help or a usage error.
inline std::optional<int> ParseCommandLine(CLI::App& app, int argc,
                                           char** argv) {
  app.set_version_flag("--version",
                       absl::StrCat(app.get_name(), " ", kVersion));
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    return ReportAndExitCode(unknown.empty()
                                 ? BadSpec(error.what(), "; see --help")
                                 : BadSpec(ExplainUnexpected(app, unknown[0])));
  }
}

// Holds the flags that every trainctl command takes, before or after its name.
struct ClientFlags {
  bool json() const { return format == "json"; }

  std::string format = "text";
  std::string config;
  std::string retry_for = "10m";
};

// Adds those flags to `app`. Call it before adding subcommands.
inline void AddClientFlags(CLI::App& app, ClientFlags& flags) {
  app.fallthrough();
  app.add_option("-o,--output", flags.format,
                 "The format of the result; csv is for `metrics`")
      ->check(CLI::IsMember({"text", "json", "csv"}));
  app.add_option("--config", flags.config, "A coordinator's client.yaml")
      ->envname("TRAIND_CONFIG");
  app.add_option(
         "--retry-for", flags.retry_for,
         "How long to wait for a coordinator that is lost during the command")
      ->capture_default_str();
}

// Holds the path of a spec and its --set overrides.
struct SpecArguments {
  void AddTo(CLI::App& command) {
    command.add_option("spec", path, "A job spec, as YAML or JSON")->required();
    command.add_option("--set", overrides, "Overrides a key: dotted.key=value")
        ->allow_extra_args(false);
  }

  std::string path;
  std::vector<std::string> overrides;
};

inline void AddGenerateFlags(CLI::App& command, GenerateArguments& to) {
  AddModelFlags(command, to.model);
  CLI::Option* prompt = command.add_option(
      "prompt", to.prompt,
      "The user's turn; or the text to go on with, if there is "
      "no chat template");
  CLI::Option* prompts =
      command
          .add_option(
              "--prompts", to.prompts,
              "A file of prompts, as JSON Lines with `prompt` or `messages`")
          ->excludes(prompt);
  command
      .add_option(
          "--batch-size", to.batch_size,
          "How many prompts run at once; default: 64, or as many as fit")
      ->check(CLI::Range(1, 4096))
      ->needs(prompts);
  CLI::Option* raw_flag =
      command.add_flag("--raw", to.raw, "Use no chat template");
  command.add_option("--system", to.system, "A system prompt")
      ->excludes(raw_flag);
  command
      .add_option("--template", to.chat_template,
                  "A built-in chat template or a Jinja file, in place of the "
                  "model's")
      ->excludes(raw_flag);
  command
      .add_option("--chat-template-kwargs", to.chat_template_kwargs,
                  "Variables for the chat template, as a JSON object")
      ->excludes(raw_flag);
  command
      .add_option("--tools", to.tools,
                  "A JSON file that lists the tools which the model may call")
      ->excludes(raw_flag);
  command.add_option("--max-tokens", to.max_tokens, "The most to generate")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command.add_option("--temperature", to.temperature,
                     "Sample at this temperature; default: greedy");
  command.add_option("--top-k", to.top_k, "Sample among this many tokens")
      ->check(CLI::PositiveNumber);
  command.add_option(
      "--top-p", to.top_p,
      "Sample among the likeliest tokens that have this much probability");
  command.add_option("--repetition-penalty", to.repetition_penalty,
                     "Default: the model's, else 1");
  command.add_option("--seed", to.seed, "For sampling; default: a new one");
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

// Defines the commands that trainctl offers and traind-worker carries out.
struct InspectCommands {
  explicit InspectCommands(CLI::App& app)
      : validate(app.add_subcommand("validate", "Check a spec and its data")),
        plan(app.add_subcommand(
            "plan", "Show a job's steps and memory, and whether it fits")),
        data(app.add_subcommand("data", "Look at a spec's data")),
        stats(data->add_subcommand("stats", "Count and pack one epoch")),
        show(data->add_subcommand("show", "Print examples in stream order")),
        generate(app.add_subcommand("generate", "Try a model on a prompt")),
        exporter(app.add_subcommand(
            "export",
            "Write a model as a merged Hugging Face folder or as GGUF")),
        push(app.add_subcommand("push", "Upload a model to the hub")) {
    data->require_subcommand(1);
    for (CLI::App* command : {validate, plan, stats, show})
      spec.AddTo(*command);
    CLI::Option* memory = plan->add_option(
        "--device-memory", device_memory,
        "What a rank has, such as 80GiB; default: this machine's");
    plan->add_option("--slots", slots,
                     "Those of the coordinator, which share this machine's "
                     "GPUs; default: one for each rank")
        ->check(CLI::Range(1, 4096))
        ->excludes(memory);
    plan->add_option("--gpu", gpu,
                     "Plan for GPUs of this kind, such as h100, and estimate "
                     "the time")
        ->excludes(memory)
        ->excludes("--slots");
    show->add_option("--limit", limit, "How many")
        ->check(CLI::NonNegativeNumber);
    AddGenerateFlags(*generate, generation);
    AddExportFlags(*exporter, exporting);
    AddPushFlags(*push, pushing);
  }

  bool takes_spec() const {
    return validate->parsed() || plan->parsed() || data->parsed();
  }
  bool parsed() const {
    return takes_spec() || generate->parsed() || exporter->parsed() ||
           push->parsed();
  }

  // Returns the names of the models that the command was given.
  std::vector<std::string> ModelNames() const {
    std::vector<std::string> names;
    for (const ModelArguments& model :
         {generation.model, exporting.model, pushing.model})
      names.insert(names.end(), {model.name, model.base});
    std::erase(names, "");
    return names;
  }

  CLI::App* validate;
  CLI::App* plan;
  CLI::App* data;
  CLI::App* stats;
  CLI::App* show;
  CLI::App* generate;
  CLI::App* exporter;
  CLI::App* push;
  SpecArguments spec;
  std::optional<std::string> device_memory;
  std::optional<int> slots;
  std::optional<std::string> gpu;
  std::optional<int64_t> limit;
  GenerateArguments generation;
  ExportArguments exporting;
  PushArguments pushing;
};

}  // namespace traind

#endif  // COMMON_CLI_COMMAND_LINE_H_
